package main

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

func say(t *testing.T, to io.Writer, text string) {
	_, err := io.WriteString(to, text)
	require.NoError(t, err)
}

func hear(t *testing.T, from io.Reader, want string) {
	got := make([]byte, len(want))
	_, err := io.ReadFull(from, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func requireEnd(t *testing.T, from io.Reader, want error) {
	_, err := from.Read(make([]byte, 1))
	require.ErrorIs(t, err, want)
}

func TestNcEndsWhenBothDirectionsHave(t *testing.T) {
	nc := start(t, "nc", "-json", "-l", "127.0.0.1:0")
	peer := dialTCP(t, next[listening](t, nc.stderr).Address)
	assert.Equal(t, peer.LocalAddr().String(), next[connected](t, nc.stderr).Peer.Address)

	say(t, peer, "question")
	require.NoError(t, peer.CloseWrite())
	hear(t, nc.stdout, "question")
	requireEnd(t, nc.stdout, io.EOF)

	say(t, nc.stdin, "answer")
	require.NoError(t, nc.stdin.Close())
	hear(t, peer, "answer")
	requireEnd(t, peer, io.EOF)
	assert.Equal(t, statusOK, <-nc.result)
	totals := next[moved](t, nc.stderr)
	assert.Equal(t, []int64{6, 8}, []int64{totals.Sent, totals.Received})
}

func TestNcTellsOfAFallbackAndOfAReset(t *testing.T) {
	l := listenTCP(t)
	nc := start(t, "nc", "-transports", "rdma,tcp", l.Addr().String())
	peer := acceptTCP(t, l)
	require.NoError(t, nc.stdin.Close())
	requireEnd(t, peer, io.EOF)
	netconn.Reset(peer)

	assert.Equal(t, statusFailed, <-nc.result)
	stderr, _ := io.ReadAll(nc.stderr)
	assert.Regexp(t, `^connected to .* over tcp; not RDMA: .*\nrconn: .*reset.*\n$`, string(stderr))
}

func TestInterruptedNcResetsItsPeer(t *testing.T) {
	l := listenTCP(t)
	nc := start(t, "nc", "-transports", "tcp", l.Addr().String())
	peer := acceptTCP(t, l)
	say(t, peer, "part")
	hear(t, nc.stdout, "part")
	nc.interrupt()
	assert.Equal(t, statusInterrupted, <-nc.result)
	requireEnd(t, peer, syscall.ECONNRESET)
	hear(t, nc.stderr, "sent 0 bytes and received ")

	waiting := start(t, "--json", "nc", "-l", "127.0.0.1:0")
	next[listening](t, waiting.stderr)
	waiting.interrupt()
	assert.Equal(t, statusInterrupted, <-waiting.result)
}

func startProxy(t *testing.T, options ...string) (p *running, address string, target net.Listener) {
	target = listenTCP(t)
	p = start(t, append([]string{"proxy", "-json", "-to", "tcp", "127.0.0.1:0", target.Addr().String()}, options...)...)
	return p, next[listening](t, p.stdout).Address, target
}

func TestProxyCarriesHalfClosesAndResets(t *testing.T) {
	p, address, target := startProxy(t, "-buffer", "3")
	pair := func() (client, server *net.TCPConn) {
		client = dialTCP(t, address)
		next[forwardBegan](t, p.stdout)
		return client, acceptTCP(t, target)
	}
	for _, clientFirst := range []bool{true, false} {
		for _, broken := range []bool{true, false} {
			first, second := pair()
			if !clientFirst {
				first, second = second, first
			}
			say(t, first, "hello")
			hear(t, second, "hello")
			if broken {
				netconn.Reset(first)
				requireEnd(t, second, syscall.ECONNRESET)
			} else {
				require.NoError(t, first.CloseWrite())
				requireEnd(t, second, io.EOF)
				say(t, second, "howdy")
				require.NoError(t, second.Close())
				hear(t, first, "howdy")
				requireEnd(t, first, io.EOF)
			}
			assert.Equal(t, broken, next[forwardEnded](t, p.stdout).Error != "")
		}
	}

	client, server := pair()
	p.interrupt()
	requireEnd(t, client, syscall.ECONNRESET)
	requireEnd(t, server, syscall.ECONNRESET)
	next[forwardEnded](t, p.stdout)
	assert.Equal(t, &proxyTotals{Event: "totals", Connections: 5, Reset: 3, Sent: 15, Received: 15}, next[*proxyTotals](t, p.stdout))
	assert.Equal(t, statusOK, <-p.result)
}

func TestProxyResetsAClientWhoseTargetIsDown(t *testing.T) {
	p, address, target := startProxy(t)
	require.NoError(t, target.Close())
	client, err := net.Dial("tcp", address)
	if err == nil { // the reset can overtake the end of the dial
		_, err = adopt(t, client, nil).Read(make([]byte, 1))
	}
	require.ErrorIs(t, err, syscall.ECONNRESET)
	assert.Contains(t, next[forwardEnded](t, p.stdout).Error, "refused")
}

func TestProxyServesNoMoreThanItsLimitAndEvictsTheIdle(t *testing.T) {
	p, address, _ := startProxy(t, "-max-conns", "1", "-idle", "200ms")
	dialTCP(t, address)
	dialTCP(t, address)
	for id := 1; id <= 2; id++ {
		assert.Equal(t, id, next[forwardBegan](t, p.stdout).ID)
		assert.Equal(t, "idle for 200ms", next[forwardEnded](t, p.stdout).Error)
	}
}

func TestTrafficPutsIdlenessOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, begun := new(relay), time.Now()
		time.AfterFunc(50*time.Second, func() { r.back.bytes.Add(1) })
		require.Error(t, r.awaitIdle(t.Context(), time.Minute))
		assert.WithinRange(t, time.Now(), begun.Add(110*time.Second), begun.Add(125*time.Second))
	})
}

func TestResetThatAWriteWasToldOfIsNotEOF(t *testing.T) {
	l := listenTCP(t)
	conn := dialTCP(t, l.Addr().String())
	netconn.Reset(acceptTCP(t, l))
	var err error
	for err == nil {
		_, err = conn.Write([]byte("x"))
	}
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)

	r := newRelay(conn, standardStreams{Writer: io.Discard})
	require.ErrorIs(t, r.forth.copy(kib, &r.back), syscall.ECONNRESET)
}
