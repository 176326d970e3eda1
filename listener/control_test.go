package listener_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

const serverAddress = "192.0.2.2:80"

// A site is a listener and a client on an emulated fabric with TCP, in a bubble.
type site struct {
	*testing.T
	listener net.Listener
	client   *rconntest.Host
	config   rconn.Config // the client's
	link     *rconntest.Link
}

func onSite(t *testing.T, withTLS bool, test func(site)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := rconntest.NewFabricWithTCP()
		defer func() { require.NoError(t, fabric.Close()) }()
		client, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.1"))
		require.NoError(t, err)
		server, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddrPort(serverAddress).Addr())
		require.NoError(t, err)
		s := site{T: t, client: client, link: fabric.Link(client, server)}
		if withTLS {
			var config rconn.Config
			config.TLS, s.config.TLS, err = testcert.New("server.test")
			require.NoError(t, err)
			server.SetConfig(config)
		}
		s.listener, err = server.Listen("tcp", serverAddress)
		require.NoError(t, err)
		test(s)
	})
}

func (s site) dial(transports ...rconn.Transport) (net.Conn, error) {
	s.config.Transports = transports
	s.client.SetConfig(s.config)
	conn, err := s.client.DialContext(s.Context(), "tcp", serverAddress)
	if err == nil {
		s.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (s site) mustDial(transports ...rconn.Transport) net.Conn {
	conn, err := s.dial(transports...)
	require.NoError(s, err)
	synctest.Wait()
	return conn
}

func TestControlConnectionIsFoundBehindPlainOnes(t *testing.T) {
	onSite(t, false, func(s site) {
		var want, got []string
		for range 100 {
			want = append(want, s.mustDial(rconn.TCP).LocalAddr().String())
		}
		require.Equal(s, rconn.RDMA, rconn.TransportOf(s.mustDial()))
		for range len(want) + 1 {
			conn, err := s.listener.Accept()
			require.NoError(s, err)
			defer conn.Close()
			if rconn.TransportOf(conn) == rconn.TCP {
				got = append(got, conn.RemoteAddr().String())
			}
		}
		require.Equal(s, want, got, "they keep their order")
	})
}

func TestControlConnectionIsFoundWhileTLSWaitsForAccept(t *testing.T) {
	onSite(t, true, func(s site) {
		const maxFinished = 32
		for range maxFinished + 1 {
			s.mustDial(rconn.TCP)
		}
		require.Equal(s, rconn.RDMA, rconn.TransportOf(s.mustDial(rconn.RDMA)))
	})
}

func TestCloseResetsWhatWasReadAhead(t *testing.T) {
	onSite(t, false, func(s site) {
		conns := []net.Conn{s.mustDial(rconn.TCP), s.mustDial(rconn.TCP), s.mustDial(rconn.TCP), s.mustDial()}
		require.NoError(s, s.listener.Close())
		for _, conn := range conns {
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(s, err, syscall.ECONNRESET)
		}
	})
}

// As on TCP, the dial is refused, or else its connection is reset.
func TestCloseAtAnyStepOfAProofLeavesNoDialWaiting(t *testing.T) {
	const delay = 10 * time.Millisecond
	for after := delay / 2; after < 16*delay; after += delay {
		onSite(t, false, func(s site) {
			s.link.SetDelay(delay)
			time.AfterFunc(after, func() { _ = s.listener.Close() })
			begun := time.Now()
			conn, err := s.dial()
			if err != nil {
				require.ErrorIs(s, err, syscall.ECONNREFUSED, after)
			} else {
				_, err = conn.Read(make([]byte, 1))
				require.ErrorIs(s, err, syscall.ECONNRESET, after)
			}
			require.Less(s, time.Since(begun), time.Second, after)
		})
	}
}
