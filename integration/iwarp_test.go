package integration

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The siw device has an interface of its own, which leads nowhere.
const (
	siwIPv4, siwIPv6 = "203.0.113.1", "fd00:1::1"
	siwLaterIPv4     = "203.0.113.2"
	siwNobody        = "203.0.113.9"
)

var (
	softIWARP     = libraryNetwork(siwIPv4, rconn.IWARP, only(rconn.IWARP))
	softIWARPIPv6 = libraryNetwork(siwIPv6, rconn.IWARP, only(rconn.IWARP))
)

// addSIW makes the device for one test, because it changes how wildcards are bound.
func addSIW(t *testing.T) {
	needKernel(t)
	run(t, "ip link add iwarp0 up type dummy")
	run(t, "ip address add "+siwIPv4+"/24 dev iwarp0")
	run(t, "ip address add "+siwIPv6+"/64 nodad dev iwarp0")
	run(t, "rdma link add siw0 type siw netdev iwarp0")
}

func TestKernelIWARP(t *testing.T) {
	addSIW(t)
	t.Run("conformance", softIWARP.alsoAt(siwIPv6).conform)
	t.Run("rstream", func(t *testing.T) {
		for _, w := range []workload{
			{size: 1, burst: 50, iterations: 10},
			{size: 257, burst: 500, iterations: 2},
			{size: 2<<20 + 1, burst: 1, iterations: 2},
		} {
			t.Run(w.String(), func(t *testing.T) { softIWARP.playWithRstream(t, w) })
		}
		t.Run("IPv6", func(t *testing.T) { softIWARPIPv6.playWithRstream(t, workload{size: 10_000, burst: 10, iterations: 3}) })
	})
	t.Run("a slow accept", slowAcceptStallsNothing)
	t.Run("a wildcard leaves iWARP out", wildcardLeavesIWARPOut)
	t.Run("one listener takes both families", oneListenerTakesBothFamilies)
	t.Run("the wrong family is named", wrongFamilyIsNamed)
	t.Run("a TCP service", iwarpMeetsATCPService)
	t.Run("a list with tcp passes siw over", listWithTCPPassesSIWOver)
	t.Run("a blocked CONNECT holds up nobody", blockedConnectHoldsUpNobody)
	t.Run("verbs", verbsOnSIW)

	run(t, "rdma link delete siw0")
	run(t, "ip link delete iwarp0")
}

// All that the dialler sends at first reaches siw before it receives. The pause
// ends well before a dialler's next nudge, so that none helps by chance.
func slowAcceptStallsNothing(t *testing.T) {
	require.NoError(t, os.WriteFile(testbed.SIWAcceptPause, []byte("1500"), 0))
	defer os.WriteFile(testbed.SIWAcceptPause, []byte("0"), 0) //nolint:errcheck // it has worked once

	config := only(rconn.IWARP)
	config.KeepAlive = -1 // a probe would end the stall too
	n := libraryNetwork(siwIPv4, rconn.IWARP, config)
	n.playWithRstream(t, workload{size: 100_000, burst: 2, iterations: 2})
	t.Run("Go at both ends", func(t *testing.T) {
		l := n.listener(t)
		client := n.connect(t, l.Addr().String())
		write(t, client, []byte("early"))
		require.NoError(t, client.Close())
		server := n.accept(t, l)
		requireRead(t, server, []byte("early"))
		requireEOF(t, server)
	})
}

func wildcardLeavesIWARPOut(t *testing.T) {
	l, err := listener.Listen("tcp", ":0")
	require.NoError(t, err)
	defer l.Close()
	require.Nil(t, l.(*listener.Listener).Reason())

	plain := packageNet
	plain.host = siwIPv4
	for _, n := range []network{softRoCE, softRoCEIPv6, plain} {
		n.connect(t, net.JoinHostPort(n.host, portOf(l.Addr())))
		n.accept(t, l)
	}
}

func oneListenerTakesBothFamilies(t *testing.T) {
	both := rconn.Config{Transports: []rconn.Transport{rconn.RDMA, rconn.IWARP}}
	l := libraryNetwork("", "", both).listener(t)
	for _, n := range []network{softRoCE, softIWARP, softIWARPIPv6} {
		n.connect(t, net.JoinHostPort(n.host, portOf(l.Addr())))
		n.accept(t, l)
	}

	run(t, "ip address add "+siwLaterIPv4+"/24 dev iwarp0")
	eventually(t, func() error {
		conn, err := softIWARP.dial(bounded(t), "tcp", net.JoinHostPort(siwLaterIPv4, portOf(l.Addr())))
		if err != nil {
			time.Sleep(200 * time.Millisecond)
			return err
		}
		return conn.Close()
	})
}

func wrongFamilyIsNamed(t *testing.T) {
	for want, c := range map[string]struct {
		network
		address string
	}{
		"siw0 needs the transport iwarp": {softRoCE, siwIPv4 + ":7"},
		"rxe0 needs the transport rdma":  {softIWARP, testbed.IPv4 + ":7"},
	} {
		_, dialErr := c.dial(bounded(t), "tcp", c.address)
		_, listenErr := c.listen(bounded(t), "tcp", c.address)
		for _, err := range []error{dialErr, listenErr} {
			var reason *fallback.Reason
			require.ErrorAs(t, err, &reason)
			assert.Equal(t, fallback.NoRoute, reason.Cause)
			require.ErrorContains(t, err, want)
		}
	}
}

func iwarpMeetsATCPService(t *testing.T) {
	service, err := net.Listen("tcp", siwIPv4+":0")
	require.NoError(t, err)
	defer service.Close()
	go func() {
		for conn, err := service.Accept(); err == nil; conn, err = service.Accept() {
			// It hangs up without a word, because an answer that is not iWARP's can crash siw.
			_, _ = conn.Read(make([]byte, 1000))
			_ = conn.Close()
		}
	}()

	_, err = softIWARP.listen(bounded(t), "tcp", service.Addr().String())
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	require.ErrorContains(t, err, "needs the TCP port")

	_, err = softIWARP.dial(bounded(t), "tcp", service.Addr().String())
	var reason *fallback.Reason
	require.ErrorAs(t, err, &reason)
	assert.Contains(t, []fallback.Cause{fallback.PeerRefused, fallback.PeerProtocol}, reason.Cause)
}

// The service says nothing, so that the guest lives to report a request that does come.
func listWithTCPPassesSIWOver(t *testing.T) {
	n := libraryNetwork(siwIPv4, rconn.TCP, rconn.Config{Transports: []rconn.Transport{rconn.IWARP, rconn.TCP}})
	n.listen = packageNet.listen
	client, server := n.pair(t)
	require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
	if reason := fallback.ReasonOf(client); reason.Cause != fallback.Failed { // as when a busy guest is slow to open it
		require.ErrorContains(t, reason, "siw can crash the kernel")
	}
}

// The interface drops the SYNs, so the kernel's CONNECT sleeps until TCP gives up.
func blockedConnectHoldsUpNobody(t *testing.T) {
	setSysctl(t, "net/ipv4/tcp_syn_retries", "2")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dialling := inBackground(func() error { _, err := softIWARP.dial(ctx, "tcp", siwNobody+":7"); return err })
	blocked := func() bool { return run(t, "ss --tcp --no-header state syn-sent") != "" }
	eventually(t, func() error {
		if !blocked() {
			return errors.New("no SYN is out")
		}
		return nil
	})
	cancel()
	require.ErrorIs(t, dialling(), context.Canceled)
	client, server := dedicatedOn(siwIPv4, rconn.IWARP).pair(t)
	write(t, server, []byte("unhindered"))
	requireRead(t, client, []byte("unhindered"))
	require.True(t, blocked(), "the CONNECT had ended by then")

	require.NoError(t, errors.Join(client.Close(), server.Close()))
	eventually(t, func() error {
		if left := run(t, "rdma resource show qp link siw0/1"); strings.TrimSpace(left) != "" {
			return errors.New("queue pairs are left: " + left)
		}
		return nil
	})
}

// verbsOnSIW covers what streams do not use.
func verbsOnSIW(t *testing.T) {
	manager := openManager(t)
	client, server := connectRaw(t, manager, listenRaw(t, manager, siwIPv4))
	require.ErrorIs(t, client.device.SelfTest(t.Context()), verbs.ErrNotOffered)

	readable, err := server.pd.Alloc(1000, verbs.RemoteRead)
	require.NoError(t, err)
	closeAtEnd(t, readable)
	copy(readable.Bytes(), noise(1000))
	client.send(verbs.SendRequest{
		ID: 1, Op: verbs.OpRead, Flags: verbs.Signaled, Remote: readable.Remote(0), Segments: []verbs.Segment{client.memory.Segment(0, 1000)},
	})
	assert.Equal(t, verbs.Completion{ID: 1, Kind: verbs.Read, QP: client.qp.Number(), Length: 1000}, client.completion())

	server.receive(2, server.memory.Segment(0, 300), server.memory.Segment(300, 700))
	client.send(verbs.SendRequest{Op: verbs.OpSend, Segments: []verbs.Segment{client.memory.Segment(0, 1), client.memory.Segment(1, 999)}})
	assert.Equal(t, verbs.Completion{ID: 2, Kind: verbs.Received, QP: server.qp.Number(), Length: 1000}, server.completion())
	assert.Equal(t, noise(1000), server.memory.Bytes()[:1000])

	srq, err := server.pd.CreateSRQ(verbs.SRQConfig{Depth: 3, Segments: 1})
	require.NoError(t, err)
	closeAtEnd(t, srq)
	posted, err := srq.PostRecv(make([]verbs.RecvRequest, 5))
	require.ErrorIs(t, err, verbs.ErrQueueFull)
	assert.Equal(t, 4, posted)

	// The peer may write this memory, and not read it.
	client.send(verbs.SendRequest{
		Op: verbs.OpRead, Flags: verbs.Signaled, Remote: server.memory.Remote(0), Segments: []verbs.Segment{client.memory.Segment(2000, 10)},
	})
	assert.NotEqual(t, verbs.Success, client.completion().Status)
	require.ErrorIs(t, endOf(t, client.conn), cm.ErrDisconnected)
}

func TestEmulatedIWARP(t *testing.T) {
	newHosts := func(t *testing.T) twoHosts {
		b := newTwoHosts(t, rconntest.QLNXRIWARP, rconntest.QLNXRIWARP)
		b.transport = rconn.IWARP
		return b
	}
	t.Run("conformance", func(t *testing.T) { newHosts(t).conform(t) })
	t.Run("every size", func(t *testing.T) {
		client, server := newHosts(t).pair(t)
		for size := 1; size <= 300; size++ {
			write(t, server, noise(size))
			requireRead(t, client, noise(size))
		}
		requireHashedTransfer(t, client, server, 8<<20)
	})
	t.Run("a vanished host", func(t *testing.T) {
		b := newHosts(t)
		client, _ := b.pair(t)
		b.link().Cut()
		require.ErrorIs(t, writeError(client), syscall.ETIMEDOUT)
	})
	t.Run("placement", func(t *testing.T) { newHosts(t).requirePlacement(t) })
	t.Run("options", func(t *testing.T) {
		b := newHosts(t)
		b.client.SetConfig(shallowEnd)
		b.server.SetConfig(deepEnd)
		b.requireTransfersBothWays(t)
		b.requirePlacement(t)
	})
	t.Run("keep-alive", func(t *testing.T) {
		b := newHosts(t)
		b.client.SetConfig(rconn.Config{KeepAlive: 5 * time.Millisecond})
		client, server := b.pair(t)
		time.Sleep(300 * time.Millisecond) // more probes than the queue holds
		write(t, server, noise(1))
		requireRead(t, client, noise(1))
		b.link().Cut()
		_, err := client.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
	})
	t.Run("a depth beyond the device", func(t *testing.T) {
		b := newHosts(t)
		b.client.SetMemlockLimit(64 << 20)
		l := b.listener(t)
		limitFor := func(depth int) int {
			b.client.SetConfig(rconn.Config{SendDepth: depth})
			return emulatedNetwork(b.client, b.client).requireLimit(t, l, "SendDepth")
		}
		limit := limitFor(32767)
		require.Equal(t, limit, limitFor(limit+1))
		b.client.SetConfig(rconn.Config{SendDepth: limit})
		b.connect(t, l.Addr().String())
	})
	t.Run("no inline bytes", func(t *testing.T) {
		b := newHosts(t)
		b.client.SetInlineLimit(0)
		_, err := b.dial(bounded(t), "tcp", b.listener(t).Addr().String())
		require.ErrorContains(t, err, "iWARP needs 4 inline bytes")
	})
}

func TestListeningOnIWARPAndTCPIsRefused(t *testing.T) {
	config := listener.Config{Transports: []rconn.Transport{rconn.IWARP, rconn.TCP}}
	_, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.ErrorContains(t, err, "takes the TCP port")
}
