package listener_test

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var local = listener.Config{Transports: []rconn.Transport{rconn.SHM, rconn.QUIC, rconn.TCP}}

// keep fails on an error, and closes the result at the end of the test.
func keep[T io.Closer](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		require.NoError(t, err)
		t.Cleanup(func() { _ = result.Close() })
		return result
	}
}

func plainSocket(t *testing.T) *net.TCPListener {
	return keep(net.Listen("tcp", "127.0.0.1:0"))(t).(*net.TCPListener)
}

func socketIn(t *testing.T, file *os.File) *net.TCPListener {
	return keep(net.FileListener(file))(t).(*net.TCPListener)
}

func onDescriptor(t *testing.T, socket syscall.Conn, get func(fd uintptr) (int, error)) (value int) {
	raw, err := socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { value, err = get(fd) }))
	require.NoError(t, err)
	return value
}

func blocks(t *testing.T, socket syscall.Conn) bool {
	return onDescriptor(t, socket, func(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_GETFL, 0) })&unix.O_NONBLOCK == 0
}

func TestSyscallConnGivesTheTCPSocket(t *testing.T) {
	l := keep(local.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	assert.Equal(t, l.Addr().(*net.TCPAddr).Port, onDescriptor(t, l.(syscall.Conn), func(fd uintptr) (int, error) {
		address, err := unix.Getsockname(int(fd))
		if err != nil {
			return 0, err
		}
		return address.(*unix.SockaddrInet4).Port, nil
	}))

	withoutTCP := listener.Config{Transports: []rconn.Transport{rconn.QUIC}}
	_, err := keep(withoutTCP.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t).(syscall.Conn).SyscallConn()
	assert.ErrorContains(t, err, "TCP")
}

func TestFromAddsTheOtherTransports(t *testing.T) {
	socket := plainSocket(t)
	early := keep(net.Dial("tcp", socket.Addr().String()))(t)
	require.NoError(t, socket.SetDeadline(time.Now()))
	keep(socket.File())(t).Fd()
	require.True(t, blocks(t, socket))

	l := keep(local.From(socket))(t)
	assert.Equal(t, socket.Addr(), l.Addr())
	assert.False(t, blocks(t, socket))
	assert.Equal(t, early.LocalAddr(), keep(l.Accept())(t).RemoteAddr())
	for _, transport := range local.Transports {
		requireServes(t, l, transport)
	}
	require.NoError(t, l.Close())
	require.ErrorIs(t, socket.Close(), net.ErrClosed)
}

func TestFromKeepsToTheSocketsFamily(t *testing.T) {
	for network, want := range map[string][]string{"tcp4": {"0.0.0.0:"}, "tcp6": {"[::]:"}, "tcp": {"*:", "0.0.0.0:"}} {
		socket, err := net.Listen(network, ":0")
		if network == "tcp6" && err != nil {
			continue // many containers have no IPv6
		}
		require.NoError(t, err)
		config := listener.Config{Transports: []rconn.Transport{rconn.SHM, rconn.TCP}}
		l := keep(config.From(socket.(*net.TCPListener)))(t)
		_, port, _ := net.SplitHostPort(l.Addr().String())
		if l.Addr().(*net.TCPAddr).IP.To4() != nil {
			want = want[len(want)-1:]
		}
		_, err = net.Listen("unixpacket", "@rdmaconn/shm/"+want[0]+port)
		require.ErrorIs(t, err, syscall.EADDRINUSE, network)
	}
}

func TestFromKeepsTheSocketsKeepAliveUnlessOneIsSet(t *testing.T) {
	for keepAlive, want := range map[time.Duration]int{0: 77, 33 * time.Second: 33} {
		socket := keep((&net.ListenConfig{KeepAlive: 77 * time.Second}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
		l := keep((&listener.Config{KeepAlive: keepAlive}).From(socket.(*net.TCPListener)))(t)
		keep(net.Dial("tcp", l.Addr().String()))(t)
		assert.Equal(t, want, onDescriptor(t, keep(l.Accept())(t).(*net.TCPConn), func(fd uintptr) (int, error) {
			return unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)
		}))
	}
}

func TestFromRefusesWhatCannotAccept(t *testing.T) {
	closed := plainSocket(t)
	require.NoError(t, closed.Close())
	conn := keep(net.Dial("tcp", plainSocket(t).Addr().String()))(t).(*net.TCPConn)
	connected := socketIn(t, keep(conn.File())(t))

	for socket, complaint := range map[*net.TCPListener]string{
		nil: "is nil", new(net.TCPListener): net.ErrClosed.Error(), closed: net.ErrClosed.Error(), connected: "not listening",
	} {
		l, err := listener.From(socket)
		assert.True(t, l == nil) //nolint:testifylint // Nil would take a nil pointer in the interface
		require.ErrorAs(t, err, new(*net.OpError))
		require.ErrorContains(t, err, complaint)
	}
	require.NoError(t, connected.Close())
}

func TestFromLeavesTheSocketAsItWasIfASettingIsBad(t *testing.T) {
	for complaint, config := range map[string]listener.Config{
		`unknown transport "sctp"`: {Transports: []rconn.Transport{"sctp"}},
		"tcp is not among":         {Transports: []rconn.Transport{rconn.SHM}},
		"both iwarp and tcp":       {Transports: []rconn.Transport{rconn.IWARP, rconn.TCP}},
		"SendDepth":                {SendDepth: 1},
		"ReceiveBuffer":            {Transports: local.Transports, ReceiveBuffer: 64 << 20}, // which shm refuses, after QUIC is up
	} {
		socket := plainSocket(t)
		address := socket.Addr().String()
		client := keep(net.Dial("tcp", address))(t)
		require.NoError(t, socket.SetDeadline(time.Now()))
		_, err := config.From(socket)
		require.ErrorContains(t, err, complaint)

		_, err = socket.Accept()
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, socket.SetDeadline(time.Time{}))
		assert.Equal(t, client.LocalAddr(), keep(socket.Accept())(t).RemoteAddr())
		keep(net.ListenPacket("udp", address))(t)
	}
}

func TestFileNeverMakesTheSocketBlock(t *testing.T) {
	l := keep(local.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t).(*listener.Listener)
	file := keep(l.File())(t)
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFD, 0)
	require.NoError(t, err)
	assert.Equal(t, unix.FD_CLOEXEC, flags)
	assert.False(t, blocks(t, file))

	require.NoError(t, file.Close())
	requireServes(t, l, rconn.TCP)
	require.NoError(t, l.Close())
	_, err = l.File()
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestFileNeedsTCP(t *testing.T) {
	config := listener.Config{Transports: []rconn.Transport{rconn.SHM}}
	_, err := keep(config.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t).(*listener.Listener).File()
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "tcp is not among")
}

func TestHandOverLosesNoConnection(t *testing.T) {
	serverTLS, clientTLS, err := testcert.New("server.test")
	require.NoError(t, err)
	for name, client := range map[string]rconn.Config{"plain": {}, "TLS": {TLS: clientTLS}} {
		t.Run(name, func(t *testing.T) {
			config := local
			if client.TLS != nil {
				config.TLS = serverTLS
			}
			old := keep(config.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t).(*listener.Listener)
			dial := func(transport rconn.Transport) net.Conn {
				client.Transports = []rconn.Transport{transport}
				return keep((&rconn.Dialer{Config: client}).DialContext(t.Context(), "tcp", old.Addr().String()))(t)
			}
			var waiting []net.Conn
			for range 3 {
				waiting = append(waiting, dial(rconn.SHM), dial(rconn.QUIC))
			}
			successor := keep(config.From(socketIn(t, keep(old.File())(t))))(t).(*listener.Listener)
			require.Equal(t, fallback.SHMNameTaken, successor.Reason().Cause)
			require.Equal(t, fallback.QUICPortTaken, successor.Reason().Next.Cause)

			require.NoError(t, old.Close())
			for range waiting {
				conn := keep(old.Accept())(t)
				_, err := io.WriteString(conn, "old")
				require.NoError(t, errors.Join(err, conn.Close()))
			}
			_, err := old.Accept()
			require.ErrorIs(t, err, net.ErrClosed)
			for _, conn := range waiting {
				answer, err := io.ReadAll(conn)
				require.NoError(t, errors.Join(err, conn.Close()))
				require.Equal(t, "old", string(answer))
			}

			require.Eventually(t, func() bool { return successor.Reason() == nil }, time.Minute, time.Millisecond)
			for _, transport := range local.Transports {
				dial(transport)
				require.Equal(t, transport, rconn.TransportOf(keep(successor.Accept())(t)))
			}
		})
	}
}

func TestControlSeesTheSocketAndCanRefuseIt(t *testing.T) {
	free := plainSocket(t)
	require.NoError(t, free.Close())
	config, forbidden := local, errors.New("not here")
	config.Control = func(network, address string, _ syscall.RawConn) error {
		assert.Equal(t, "tcp4 "+free.Addr().String(), network+" "+address)
		return forbidden
	}
	_, err := config.Listen(t.Context(), "tcp", free.Addr().String())
	require.ErrorIs(t, err, forbidden)
	assert.Nil(t, keep(local.Listen(t.Context(), "tcp", free.Addr().String()))(t).(*listener.Listener).Reason())
}

func TestReusedPortTakesNothingThatTheKernelCannotBalance(t *testing.T) {
	config := local
	config.Control = func(_, _ string, socket syscall.RawConn) (failure error) {
		err := socket.Control(func(fd uintptr) { failure = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(err, failure)
	}
	first := keep(config.Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	address := first.Addr().String()
	second := keep(config.Listen(t.Context(), "tcp", address))(t)
	socket := keep((&net.ListenConfig{Control: config.Control}).Listen(t.Context(), "tcp", address))(t)
	for _, l := range []net.Listener{first, second, keep(local.From(socket.(*net.TCPListener)))(t)} {
		reason := l.(*listener.Listener).Reason()
		assert.Equal(t, fallback.ReusePort, reason.Cause)
		assert.Equal(t, fallback.ReusePort, reason.Next.Cause)
	}
	conn := keep((&rconn.Dialer{Config: rconn.Config(local)}).DialContext(t.Context(), "tcp", address))(t)
	assert.Equal(t, rconn.TCP, rconn.TransportOf(conn))
}
