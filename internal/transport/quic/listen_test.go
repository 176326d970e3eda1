package quic

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// handshake goes as far as TLS, and no further.
func (n *network) handshake(host netip.Addr, config *tls.Config) (*quic.Conn, error) {
	return n.endpoint(host).Dial(n.t.Context(), net.UDPAddrFromAddrPort(serverAddress), config, quicConfig(-1))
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
		{"another protocol", []byte("GET / HTTP/1.1\r\n"), codeProtocol},
		{"an older version", []byte("rcq\x01\x00\x08\x00\x00"), codeVersion},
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
				client, server := n.connect(l)
				requireClosedWith(t, conn, c.code)
				requireEcho(t, client, server)
				assert.Len(t, n.refused(), 1)
				requireNoHandshakes(t, l)
			})
		})
	}
}

func TestLaterVersionIsUnderstood(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.listen()
		conn, err := n.handshake(clientHost, clientTLS(nil, ""))
		require.NoError(t, err)
		stream, err := conn.OpenStream()
		require.NoError(t, err)
		// Spelt out, because released versions have to go on speaking it.
		const seven = "\x00\x00\x00\x00\x00\x00\x00"
		_, err = stream.Write([]byte("rcq\x07process." + seven + "\x08" + seven + "\x00" + "\x01\x00\x00\x00\x00\x00\x00\x01"))
		require.NoError(t, err)

		got := make([]byte, 12+headerSize+1)
		_, err = io.ReadFull(stream, got)
		require.NoError(t, err)
		assert.Equal(t, "rcq\x02", string(got[:4]))
		assert.Equal(t, "\x00\x00\x00\x01\x00\x00\x00\x08"+seven+"\x08\x03", string(got[12:]), "a query, and the trunk's ready")
	})
}

func TestOlderServerIsToldFromItsPreamble(t *testing.T) {
	_, err := readHello(strings.NewReader("rcq\x01\x00\x08\x00\x00"))
	require.ErrorContains(t, Dialer{}.dialError(err, true), "upgrade")
}

func encoded(h header) []byte {
	var raw [headerSize]byte
	h.encode(&raw)
	return raw[:]
}

func TestRogueLosesOnlyItsOwnTrunk(t *testing.T) {
	says := func(bytes ...[]byte) func(*quic.Stream) {
		return func(s *quic.Stream) { _, _ = s.Write(slices.Concat(bytes...)) }
	}
	for name, c := range map[string]struct {
		misbehave func(*quic.Stream)
		want      syscall.Errno
		complaint string
	}{
		"unknown flags":     {says(slices.Repeat([]byte{0xff}, headerSize)), syscall.EPROTO, "unknown flags"},
		"confirms too much": {says(encoded(header{received: 1 << 63})), syscall.EPROTO, "it claims"},
		"confirms less":     {says(encoded(header{})), syscall.EPROTO, "it claims 0"},
		"QUIC's FIN":        {func(s *quic.Stream) { _ = s.Close() }, syscall.EPROTO, "stream ended"},
		"QUIC's reset":      {func(s *quic.Stream) { s.CancelWrite(0) }, syscall.ECONNRESET, "canceled"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				l, _ := n.listen()
				n.dedicated = true
				client, server := n.connect(l)
				rogue, victim := n.connect(l)
				c.misbehave(rogue.carrier().stream)
				err := readError(victim)
				require.ErrorIs(t, err, c.want)
				require.ErrorContains(t, err, c.complaint)
				requireEcho(t, client, server)
			})
		})
	}
}

func TestFloodOfQueriesQueuesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.listen()
		rogue, err := n.link(t.Context(), clientHost)
		require.NoError(t, err)
		const queries = 20_000
		_, err = rogue.stream.Write(slices.Repeat(encoded(header{query: true}), queries))
		require.NoError(t, err)

		require.NoError(t, rogue.stream.SetReadDeadline(time.Now().Add(time.Second)))
		answers, _ := io.ReadAll(rogue.stream)
		assert.NotEmpty(t, answers)
		assert.Less(t, len(answers), queries*headerSize)
	})
}

func TestListenerChecksCertificatesAgain(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		certificate, err := ephemeralCertificate()
		require.NoError(t, err)
		var revoked atomic.Bool
		n.options.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, VerifyConnection: func(tls.ConnectionState) error {
			if revoked.Load() {
				return errors.New("revoked")
			}
			return nil
		}}
		l, _ := n.listen()
		client, server := n.connect(l)
		revoked.Store(true)
		n.connect(l)
		time.Sleep(certifiedLifetime)
		_, err = n.dial(clientHost)
		require.ErrorContains(t, err, "bad certificate")
		requireEcho(t, client, server)
	})
}

func TestOnlyOneStream(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		for _, conn := range []*quic.Conn{client.carrier().conn, server.carrier().conn} {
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
			conn, err := n.endpoint(clientHost).DialEarly(t.Context(), net.UDPAddrFromAddrPort(serverAddress), eager, nil)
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
		n.dedicated = true
		timeDial := func() time.Duration {
			began := time.Now()
			_, err := n.dial(clientHost)
			require.NoError(t, err)
			return time.Since(began)
		}
		usual := timeDial()
		for range trustedHandshakes {
			require.True(t, l.port.handshakes.enter(&handshake{host: otherHost}))
		}
		require.Equal(t, usual+2*oneWay, timeDial())
	})
}

func TestHandshakesAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		n.dedicated = true
		var dials []<-chan error
		for range orFull(50, 200) { // quic-go queues 32
			dials = append(dials, inBackground(func() error {
				_, err := n.dial(clientHost)
				return err
			}))
		}
		for _, dialled := range dials {
			require.NoError(t, <-dialled)
			n.accept(l)
		}
	})
}

func TestSilentClientsDelayNoDial(t *testing.T) {
	for name, fallSilent := range map[string]func(*network){
		"after TLS": func(n *network) {
			_, err := n.handshake(clientHost, clientTLS(nil, ""))
			require.NoError(n.t, err)
			time.Sleep(2 * helloGrace)
		},
		"within TLS": func(n *network) {
			config := clientTLS(nil, "")
			config.VerifyConnection = func(tls.ConnectionState) error {
				n.cut()
				return errors.New("gone")
			}
			_, err := n.handshake(clientHost, config)
			require.Error(n.t, err)
			time.Sleep(tlsGrace)
			n.mend()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				l, _ := n.listen()
				for range maxHandshakesOfHost - 1 {
					require.True(t, l.port.handshakes.enter(&handshake{host: clientHost}))
				}
				fallSilent(n)
				for _, host := range []netip.Addr{otherHost, clientHost} {
					began := time.Now()
					_, err := n.dial(host)
					require.NoError(t, err)
					assert.Less(t, time.Since(began), 12*oneWay)
				}
			})
		})
	}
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

func TestDialLeavesATrunkThatIsSilent(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		client, server := n.connect(l)
		socket := n.sockets[client.carrier().local]
		n.exit(client) // only this trunk's packets are lost
		began := time.Now()
		second, err := n.dial(clientHost)
		require.NoError(t, err)
		assert.Less(t, time.Since(began), 3*answerWait)
		requireEcho(t, second, n.accept(l))

		n.mu.Lock()
		n.sockets[socket.address] = socket
		n.mu.Unlock()
		requireEcho(t, client, server)
	})
}

type heardAttempt struct {
	transport.Attempt
	heard bool
}

func (a *heardAttempt) Heard() { a.heard = true }

func TestAnswerEarnsTimeForAllWhoShareTheHandshake(t *testing.T) {
	var all attempts
	key, otherKey := trunkKey{remote: serverAddress}, trunkKey{}
	var leaves []func()
	join := func(key trunkKey) *heardAttempt {
		a := &heardAttempt{Attempt: transport.SoleAttempt}
		leaves = append(leaves, all.join(key, a))
		return a
	}
	early, other := join(key), join(otherKey)
	all.setAnswered(key, true)
	late := join(key)
	all.setAnswered(key, false)
	afterwards := join(key)
	assert.Equal(t, []bool{true, true, false, false}, []bool{early.heard, late.heard, other.heard, afterwards.heard})
	for _, leave := range leaves {
		leave()
	}
	assert.Empty(t, all.byKey)
}

func TestDialIntoSilence(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		began, l := time.Now(), link{remote: serverAddress}
		err := l.connect(t.Context(), n.endpoint(clientHost), clientTLS(nil, ""))
		require.ErrorIs(t, Dialer{}.dialError(err, false), errSilent)
		assert.WithinDuration(t, began.Add(handshakeLimit), time.Now(), time.Second)
	})
}
