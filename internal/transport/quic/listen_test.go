package quic

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// handshake goes as far as TLS, and no further.
func (n *network) handshake(host netip.Addr, config *tls.Config) (*quic.Conn, error) {
	return n.transport(host).Dial(n.t.Context(), net.UDPAddrFromAddrPort(serverAddress), config, quicConfig(-1))
}

func requireClosedWith(t *testing.T, conn *quic.Conn, code quic.ApplicationErrorCode) {
	t.Helper()
	_, err := conn.AcceptStream(t.Context())
	require.ErrorIs(t, err, &quic.ApplicationError{Remote: true, ErrorCode: code})
}

func requireNoHandshakes(t *testing.T, l *Listener) {
	t.Helper()
	l.port.handshakes.mu.Lock()
	defer l.port.handshakes.mu.Unlock()
	require.Empty(t, l.port.handshakes.byHost)
}

func TestServerSpeaksFirst(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		write(t, server, []byte{1})
		require.NoError(t, readError(client))
	})
}

func TestUnfinishedHandshakeIsNeverAccepted(t *testing.T) {
	for _, c := range []struct {
		name string
		says []byte
		code quic.ApplicationErrorCode
	}{
		{"no stream", nil, codeTimeout},
		{"half a preamble", appendHello(nil)[:3], codeTimeout},
		{"no commitment", appendHello(nil), codeTimeout},
		{"another protocol", []byte("GET / HTTP/1.1\r\n"), codeProtocol},
		{"no window", []byte("rcq\x01\x00\x00\x00\x00"), codeProtocol},
		{"another first frame", appendControl(appendHello(nil), frameEOF, status{}), codeProtocol},
	} {
		t.Run(c.name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				l, _ := n.listen()
				conn, err := n.handshake(clientHost, clientTLS(nil, ""))
				require.NoError(t, err)
				if c.says != nil {
					stream, err := conn.OpenStream()
					require.NoError(t, err)
					_, err = stream.Write(c.says)
					require.NoError(t, err)
				}
				began := time.Now()
				client, server := n.connect(l)
				assert.Less(t, time.Since(began), time.Second, "others do not wait")
				requireClosedWith(t, conn, c.code)
				requireEcho(t, client, server)
				assert.Len(t, n.refused(), 1)
				assert.Empty(t, l.slots)
				requireNoHandshakes(t, l)
			})
		})
	}
}

func TestLaterVersionIsUnderstood(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		conn, err := n.handshake(clientHost, clientTLS(nil, ""))
		require.NoError(t, err)
		stream, err := conn.OpenStream()
		require.NoError(t, err)
		// Spelt out, because released versions have to go on speaking it.
		zeros := string(make([]byte, 16))
		_, err = stream.Write([]byte("rcq\x07\x01\x00\x00\x00" + "\x01\x00\x00\x10" + zeros +
			"\x80\x00\x00\x03new" + "\x00\x00\x00\x02hi" + "\x04\x00\x00\x10" + zeros))
		require.NoError(t, err)
		requireRest(t, n.own(<-l.Streams()), []byte("hi"))

		want := "rcq\x01\x00\x08\x00\x00" + "\x06\x00\x00\x10" + zeros[:7] + "\x03" + zeros[:8]
		got := make([]byte, len(want))
		_, err = io.ReadFull(stream, got)
		require.NoError(t, err)
		assert.Equal(t, want[:len(want)-1], string(got[:len(got)-1]), "the last byte says how much was read by then")
	})
}

func TestRogueLosesOnlyItsOwnConnection(t *testing.T) {
	data := func(size int) []byte { return append(appendHeader(nil, frameData, size), noise(size)...) }
	says := func(frames ...[]byte) func(*quic.Stream) {
		return func(s *quic.Stream) { _, _ = s.Write(slices.Concat(frames...)) }
	}
	for name, c := range map[string]struct {
		misbehave func(*quic.Stream)
		complaint string
	}{
		"beyond the window": {says(data(window + 1)), "more data than it had room for"},
		"unknown frame":     {says(appendControl(nil, 0x7f, status{})), "type 127"},
		"short status":      {says(appendHeader(nil, frameStatus, 3)), "length 3"},
		"takes too much":    {says(appendControl(nil, frameStatus, status{taken: 1})), "taken 1"},
		"frees too much":    {says(appendControl(nil, frameStatus, status{freed: 1 << 63})), "freed"},
		"answers nothing":   {says(appendControl(nil, frameGoodbye, status{})), "no goodbye"},
		"QUIC's FIN":        {func(s *quic.Stream) { _ = s.Close() }, "stream ended"},
		"FIN in a frame":    {func(s *quic.Stream) { says(data(100)[:50])(s); _ = s.Close() }, "stream ended"},
		"QUIC's reset":      {func(s *quic.Stream) { s.CancelWrite(0) }, "canceled"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				l, _ := n.listen()
				client, server := n.connect(l)
				rogue, _, err := n.link(clientHost)
				require.NoError(t, err)
				victim := n.own(<-l.Streams())
				c.misbehave(rogue.frames)
				<-rogue.conn.Context().Done()
				_, err = io.ReadAll(victim)
				require.ErrorIs(t, err, syscall.ECONNRESET)
				require.ErrorContains(t, err, c.complaint)
				requireEcho(t, client, server)
			})
		})
	}
}

func TestFloodOfQueriesQueuesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		rogue, _, err := n.link(clientHost)
		require.NoError(t, err)
		server := n.own(<-l.Streams())
		const queries = 20_000
		_, err = rogue.frames.Write(appendControl(slices.Repeat(appendControl(nil, frameQuery, status{}), queries), frameEOF, status{}))
		require.NoError(t, err)
		assert.Equal(t, io.EOF, readError(server))

		require.NoError(t, rogue.frames.SetReadDeadline(time.Now().Add(time.Second)))
		answers, _ := io.ReadAll(rogue.frames)
		assert.NotEmpty(t, answers)
		assert.Less(t, len(answers), queries*(headerSize+statusSize))
	})
}

func TestOnlyOneStream(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		for _, conn := range []*quic.Conn{client.conn, server.conn} {
			_, err := conn.OpenStream()
			require.ErrorAs(t, err, new(*quic.StreamLimitReachedError))
			_, err = conn.OpenUniStream()
			require.ErrorAs(t, err, new(*quic.StreamLimitReachedError))
		}
	})
}

func TestNoResumptionOrEarlyData(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.listen()
		eager := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{alpn}, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		for range 2 {
			conn, err := n.transport(clientHost).DialEarly(t.Context(), net.UDPAddrFromAddrPort(serverAddress), eager, nil)
			require.NoError(t, err)
			time.Sleep(time.Second)
			state := conn.ConnectionState()
			assert.True(t, state.TLS.HandshakeComplete)
			assert.False(t, state.Used0RTT || state.TLS.DidResume)
		}
	})
}

func TestOtherApplicationProtocolIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		_, err := n.handshake(clientHost, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h3"}})
		require.Error(t, err)
		err = Dialer{Options: Options{TLS: &tls.Config{}}}.dialError(err, true)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.NotErrorIs(t, err, secure.ErrUntrusted)
		require.ErrorContains(t, errors.Join(n.refused()...), "application protocol")
		requireNoHandshakes(t, l)
	})
}

// One dialler, because quic-go drops all but eight Retry packets of a burst.
func TestDiallerProvesItsAddressToACrowdedServer(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		timeDial := func() time.Duration {
			began := time.Now()
			_, err := n.dial(clientHost)
			require.NoError(t, err)
			defer func() { n.own(<-l.Streams()) }()
			return time.Since(began)
		}
		usual := timeDial()
		for range trustedHandshakes {
			require.True(t, l.port.handshakes.enter(otherHost))
		}
		require.Equal(t, usual+2*oneWay, timeDial())
	})
}

func TestBacklog(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		atOnce := orFull(50, 200) // quic-go queues 32
		var dials []<-chan error
		for range atOnce {
			dials = append(dials, inBackground(func() error {
				_, err := n.dial(clientHost)
				return err
			}))
		}
		for _, dialled := range dials {
			require.NoError(t, <-dialled)
		}
		for range backlog - atOnce {
			l.slots <- struct{}{}
		}
		_, err := n.dial(clientHost)
		require.ErrorIs(t, err, errStalled)

		waiting := inBackground(func() error {
			_, err := n.dial(clientHost)
			return err
		})
		time.Sleep(time.Second)
		for range atOnce + 1 {
			n.own(<-l.Streams())
		}
		require.NoError(t, <-waiting)
		select {
		case <-l.Streams():
			require.Fail(t, "the dial that failed was accepted")
		case <-time.After(handshakeLimit):
		}
	})
}

func TestOneHostCannotTakeAllHandshakes(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		for range maxHandshakesOfHost - 1 {
			require.True(t, l.port.handshakes.enter(clientHost))
		}
		_, err := n.handshake(clientHost, clientTLS(nil, ""))
		require.NoError(t, err)

		began := time.Now()
		_, err = n.dial(otherHost)
		require.NoError(t, err)
		assert.Less(t, time.Since(began), time.Second)
		_, err = n.dial(clientHost)
		require.NoError(t, err)
		assert.Greater(t, time.Since(began), handshakeLimit, "it has to wait for the one that stalls")
	})
}

func TestCloseSparesAcceptedStreams(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, stop := n.listen()
		client, server := n.connect(l)
		queued, err := n.dial(clientHost)
		require.NoError(t, err)
		time.Sleep(time.Second)
		stop()

		require.ErrorIs(t, readError(queued), syscall.ECONNRESET)
		_, err = n.dial(clientHost)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		requireEcho(t, client, server)

		successor, _ := n.listen()
		n.connect(successor)
		requireEcho(t, client, server)
	})
}

func TestDialIntoSilence(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		began, l := time.Now(), link{remote: serverAddress}
		_, err := l.connect(t.Context(), n.transport(clientHost), clientTLS(nil, ""), claimAtOnce)
		require.ErrorIs(t, Dialer{}.dialError(err, false), errSilent)
		assert.WithinDuration(t, began.Add(handshakeLimit), time.Now(), time.Second)
	})
}
