package quic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var badLink = faults{delay: 20 * time.Millisecond, jitter: 5 * time.Millisecond, loss: 0.03}

func requireRest(t *testing.T, s Stream, want []byte) {
	t.Helper()
	got, err := io.ReadAll(s)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "got %d bytes that are not the %d written", len(got), len(want))
}

func requireEcho(t *testing.T, a, b Stream) {
	t.Helper()
	for _, ends := range [][2]Stream{{a, b}, {b, a}} {
		write(t, ends[0], []byte{1})
		require.NoError(t, readError(ends[1]))
	}
}

// send writes in the background, and ends with EOF.
func send(s Stream, p []byte) <-chan error {
	return inBackground(func() error {
		if _, err := s.Write(p); err != nil {
			return err
		}
		return s.CloseWrite()
	})
}

func TestBothWaysOverABadLink(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.set(badLink)
		client, server := n.pair()
		up, down := noise(window+100_001), noise(window+70_003)
		sentUp, sentDown := send(client, up), send(server, down)
		requireRest(t, server, up)
		requireRest(t, client, down)
		require.NoError(t, errors.Join(<-sentUp, <-sentDown))
	})
}

func TestCloseDeliversUnderLoss(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		for size := range orFull(20, 300) {
			n.mend()
			client, server := n.connect(l)
			n.set(faults{delay: oneWay, jitter: oneWay, loss: 0.15})
			if size%2 == 0 {
				client, server = server, client
			}
			data := noise(size * 701 % 20_000)
			write(t, client, data)
			require.NoError(t, client.SetWriteDeadline(time.Now()))
			require.NoError(t, client.Close())
			requireRest(t, server, data)
			require.NoError(t, client.Drain(t.Context()))
			require.NoError(t, server.Close())
		}
	})
}

func TestDataOutlivesTheConnection(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		write(t, client, noise(window))
		require.NoError(t, client.Close())
		require.NoError(t, client.Drain(t.Context()))
		n.cut()
		time.Sleep(time.Hour)
		require.Error(t, server.carrier().conn.Context().Err())
		requireRest(t, server, noise(window))
		assert.Equal(t, io.EOF, readError(server))
	})
}

func TestDrain(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, _ := n.pair()
		n.cut()
		require.NoError(t, client.Drain(t.Context()), "nothing was written")
		write(t, client, noise(100))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, client.Drain(ctx), context.DeadlineExceeded)

		n.mend()
		require.NoError(t, client.Drain(t.Context()))
		n.cut()
		write(t, client, noise(100))
		require.ErrorIs(t, client.Drain(t.Context()), syscall.ETIMEDOUT)
	})
}

func TestDrainFailsForAnEOFThatNeverArrived(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, _ := n.pair()
		n.cut()
		require.NoError(t, client.CloseWrite())
		require.ErrorIs(t, client.Drain(t.Context()), syscall.ETIMEDOUT)
	})
}

func TestWriteTakesAWindowFromAReaderWhoIsAway(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		data := noise(window + 1000)
		write(t, client, data[:window])
		write(t, server, data[:window])

		require.NoError(t, client.SetWriteDeadline(time.Now().Add(time.Hour)))
		taken, err := client.Write(data[window:])
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, "a reader that stalls is not a dead one")
		assert.Zero(t, taken)

		require.NoError(t, client.SetWriteDeadline(time.Time{}))
		sent := send(client, data[window:])
		requireRest(t, server, data)
		require.NoError(t, <-sent)
	})
}

func TestCloseInterrupts(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		read, sent := inBackground(func() error { return readError(client) }), send(client, noise(2*window))
		time.Sleep(time.Second)
		require.NoError(t, client.Close())
		for _, err := range []error{<-read, <-sent, client.Close(), client.CloseWrite(), client.CloseRead()} {
			require.ErrorIs(t, err, net.ErrClosed)
		}
		requireRest(t, server, noise(2 * window)[:window])
	})
}

func TestCloseWriteDuringWrite(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		var taken int
		written := inBackground(func() (err error) {
			taken, err = client.Write(noise(2 * window))
			return err
		})
		time.Sleep(time.Second)
		require.NoError(t, client.CloseWrite())
		require.ErrorIs(t, <-written, syscall.EPIPE)
		requireRest(t, server, noise(2 * window)[:taken])
		write(t, server, []byte{1})
		require.NoError(t, readError(client))
	})
}

func TestCloseReadLetsThePeerWriteOn(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		require.NoError(t, server.CloseRead())
		write(t, client, noise(2*window))
		require.NoError(t, client.Drain(t.Context()))
		assert.Equal(t, io.EOF, readError(server))
		require.NoError(t, server.Close())
		assert.Equal(t, io.EOF, readError(client))
	})
}

func TestAfterThePeerCloses(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		write(t, client, []byte("last"))
		require.NoError(t, client.Close())

		write(t, server, []byte{1})
		_, err := server.Write([]byte{2})
		require.ErrorIs(t, err, syscall.EPIPE)
		require.ErrorIs(t, server.Drain(t.Context()), syscall.EPIPE)
		count, err := server.Read(make([]byte, 10))
		require.NoError(t, err, "the EOF is for the next call")
		assert.Equal(t, 4, count)
		assert.Equal(t, io.EOF, readError(server))
		require.NoError(t, server.Close())
	})
}

func TestCloseWithUnreadDataResets(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		write(t, client, []byte("unread"))
		require.NoError(t, client.Drain(t.Context()))
		write(t, server, noise(50_000))
		require.NoError(t, server.Close())
		got, err := io.ReadAll(client)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		assert.True(t, bytes.Equal(noise(50_000), got))
	})
}

func TestBothEndsCloseAtOnce(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		began, closed := time.Now(), inBackground(client.Close)
		require.NoError(t, errors.Join(server.Close(), <-closed))
		assert.Less(t, time.Since(began), socket.CloseWait)
	})
}

func TestClosesWaitOnceForAStoppedPeer(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		n.set(faults{})
		var clients, servers []Stream
		for range orFull(20, 1000) {
			client, server := n.connect(l)
			clients, servers = append(clients, client), append(servers, server)
		}
		n.cut()
		began := time.Now()
		for _, server := range servers[1:] {
			write(t, server, []byte("bye"))
			require.ErrorIs(t, server.Close(), socket.ErrUnconfirmed)
		}
		assert.Equal(t, socket.PauseLimit, time.Since(began))

		n.mend()
		requireEcho(t, clients[0], servers[0])
		write(t, servers[0], []byte("bye"))
		require.NoError(t, servers[0].Close(), "a peer that was heard from is waited for")
		for _, client := range clients {
			requireRest(t, client, []byte("bye"))
		}
	})
}

// exit takes a stream's process off the network.
func (n *network) exit(s Stream) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sockets, s.carrier().local)
}

func TestExitAfterCloseLosesNothing(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		n.cut()
		time.AfterFunc(2*time.Second, n.mend)
		write(t, client, noise(100_000))
		require.NoError(t, client.Close())
		n.exit(client)
		time.Sleep(time.Hour)
		requireRest(t, server, noise(100_000))
	})
}

func TestReadersExitLeavesTheWriterInNoDoubt(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		write(t, server, noise(1000))
		closed := inBackground(server.Close)
		requireRest(t, client, noise(1000))
		require.NoError(t, client.Close())
		n.exit(client)
		require.NoError(t, <-closed)
	})
}

func TestClosesDoNotWaitForReadersThatHaveFallenBehind(t *testing.T) {
	sharedAndDedicated(t, func(t *testing.T, n *network) {
		l, _ := n.listen()
		var clients, servers []Stream
		for range 3 {
			client, server := n.connect(l)
			write(t, server, noise(window))
			clients, servers = append(clients, client), append(servers, server)
		}
		time.Sleep(time.Second)
		for _, server := range servers {
			began := time.Now()
			require.NoError(t, server.Close())
			assert.Less(t, time.Since(began), 3*oneWay)
		}
		time.Sleep(time.Hour)
		for _, client := range clients {
			requireRest(t, client, noise(window))
		}
	})
}

func TestIdleCloseIsPromptInAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		requireEcho(t, client, server)
		time.Sleep(time.Second)
		n.cut()
		began := time.Now()
		require.NoError(t, server.Close())
		assert.Equal(t, socket.CloseWait, time.Since(began))
	})
}

func TestIdleConnectionLasts(t *testing.T) {
	for _, keepAlive := range []time.Duration{0, -1, time.Hour} {
		simulate(t, func(t *testing.T, n *network) {
			l, _ := n.listen()
			n.options.KeepAlive = keepAlive // at one end only
			client, server := n.connect(l)
			time.Sleep(20 * time.Minute)
			requireEcho(t, client, server)
		})
	}
}

func TestVanishedPeer(t *testing.T) {
	for _, c := range []struct {
		keepAlive, least, most time.Duration
		busy                   bool
	}{
		{0, 25 * time.Second, 28 * time.Second, false},
		{0, 25 * time.Second, 28 * time.Second, true},
		{time.Second, 5 * time.Second, 6 * time.Second, false},
		{time.Minute, 100 * time.Second, 111 * time.Second, false},
		{-1, 15 * time.Minute, 17 * time.Minute, true},
	} {
		simulate(t, func(t *testing.T, n *network) {
			n.options.KeepAlive = c.keepAlive
			client, server := n.pair()
			requireEcho(t, client, server)
			n.cut()
			began := time.Now()
			if c.busy {
				write(t, client, noise(sendBuffer/2))
			}
			require.ErrorIs(t, readError(client), syscall.ETIMEDOUT)
			assert.WithinRange(t, time.Now(), began.Add(c.least-2*oneWay), began.Add(c.most), "%+v", c)
		})
	}
}

func TestWithoutKeepAliveAnIdleOutageIsHarmless(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.options.KeepAlive = -1
		client, server := n.pair()
		n.cut()
		time.Sleep(24 * time.Hour)
		n.mend()
		requireEcho(t, client, server)
	})
}

func TestSurvivesAnOutage(t *testing.T) {
	const outage = 10 * time.Second
	// The outage begins at each point of the cycle of probes. QUIC's retries back
	// off from a multiple of the delay, so that varies too.
	for step := range orFull(8, 80) {
		for _, size := range []int{0, 100_000} {
			simulate(t, func(t *testing.T, n *network) {
				link := faults{delay: time.Duration(1+step*3%40) * time.Millisecond}
				n.set(link)
				client, server := n.pair()
				time.Sleep(time.Duration(step) * 1070 * time.Millisecond)
				n.cut()
				write(t, client, noise(size))
				write(t, server, noise(size))
				time.Sleep(outage)
				n.set(link)
				time.Sleep(time.Minute)
				require.NoError(t, errors.Join(client.CloseWrite(), server.CloseWrite()))
				requireRest(t, client, noise(size))
				requireRest(t, server, noise(size))
			})
		}
	}
}

func TestTruncatedStreamIsNoEOF(t *testing.T) {
	for name, broken := range map[string]faults{"cut": {cut: true}, "only small packets pass": {delay: oneWay, mtu: 600}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				client, server := n.pair()
				const size = sendBuffer - 1000
				write(t, client, noise(size))
				time.Sleep(oneWay)
				n.set(broken)
				began := time.Now()
				require.ErrorIs(t, client.Close(), socket.ErrUnconfirmed)
				got, err := io.ReadAll(server)
				require.ErrorIs(t, err, syscall.ETIMEDOUT)
				assert.Less(t, time.Since(began), 30*time.Second)
				assert.True(t, len(got) > 0 && len(got) < size && bytes.HasPrefix(noise(size), got), "%d bytes", len(got))
				require.ErrorIs(t, client.Drain(t.Context()), syscall.ETIMEDOUT)
			})
		})
	}
}

func TestNeedsNoMoreThan1200Bytes(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		n.set(faults{delay: oneWay, mtu: 1200})
		client, server := n.pair()
		sent := send(server, noise(100_000))
		requireRest(t, client, noise(100_000))
		require.NoError(t, <-sent)
	})
}

func TestRestartedServerResets(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, _ := n.pair()
		time.Sleep(time.Second)
		n.listen() // takes the address, and knows nothing of the first
		began := time.Now()
		require.ErrorIs(t, readError(client), syscall.ECONNRESET)
		assert.Less(t, time.Since(began), 8*time.Second)
	})
}

func TestBounceCountsOnlyIfThePeerIsSilent(t *testing.T) {
	simulate(t, func(t *testing.T, n *network) {
		client, server := n.pair()
		client.carrier().bounced()
		requireEcho(t, client, server)
		time.Sleep(time.Second)
		requireEcho(t, client, server)
		n.cut()
		client.carrier().bounced()
		require.ErrorIs(t, readError(client), errBounced)
	})
}

func TestTranslate(t *testing.T) {
	for cause, want := range map[error]syscall.Errno{
		&quic.IdleTimeoutError{}:                                      syscall.ETIMEDOUT,
		&quic.ApplicationError{Remote: true, ErrorCode: codeTimeout}:  syscall.ETIMEDOUT,
		&quic.ApplicationError{Remote: true, ErrorCode: codeFinished}: syscall.ECONNRESET,
		&quic.ApplicationError{Remote: true, ErrorCode: codeReset}:    syscall.ECONNRESET,
		&quic.ApplicationError{Remote: true, ErrorCode: 999}:          syscall.ECONNRESET,
		&quic.StatelessResetError{}:                                   syscall.ECONNRESET,
		&quic.StreamError{Remote: true}:                               syscall.ECONNRESET,
		&quic.TransportError{ErrorCode: quic.FlowControlError}:        syscall.ECONNRESET,
		quic.ErrTransportClosed:                                       syscall.ECONNRESET,
		io.EOF:                                                        syscall.EPROTO,
	} {
		err, name := &net.OpError{Op: "read", Err: translate(cause)}, fmt.Sprintf("%#v", cause)
		require.ErrorIs(t, err, want, name)
		require.NotErrorIs(t, err, net.ErrClosed, name)
		require.NotErrorIs(t, err, io.EOF, name)
		assert.Equal(t, want == syscall.ETIMEDOUT, err.Timeout(), name)
		assert.Equal(t, want == syscall.ETIMEDOUT, err.Temporary(), name)
	}
}
