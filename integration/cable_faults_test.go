//go:build linux

package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/remote"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// What is promised about noticing a peer that is gone.
const vanishedLimit = 45 * time.Second

var killedLimit = map[rconn.Transport]time.Duration{rconn.RDMA: 5 * time.Second, rconn.QUIC: 30 * time.Second}

// A laneTest has a lane to itself. The agent in it is shared.
type laneTest struct {
	name string
	run  func(lane, *testing.T)
}

// runOnLanes runs the tests at once. Their lanes are all made first, because
// starting so many programs would hold up tests that are under way.
func runOnLanes(t *testing.T, tests ...laneTest) {
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			l := newLane(t, far)
			t.Parallel()
			test.run(l, t)
		})
	}
}

func TestCableFaults(t *testing.T) {
	runOnLanes(t,
		laneTest{"cut for good", lane.cutForGood},
		laneTest{"loss and delay", impaired("loss 1% delay 20ms")},
		laneTest{"reordering", lane.reordering},
		laneTest{"killed peer", lane.killedPeer},
		laneTest{"stopped peer", lane.stoppedPeer},
		laneTest{"listener restart", lane.listenerRestart},
		laneTest{"RDMA is dropped", lane.rdmaIsDropped},
		laneTest{"unequal MTUs", lane.unequalMTUs},
		laneTest{"an unanswered ARP look-up", lane.unansweredLookUp},
	)
}

// This runs alone. While other lanes are starting, the commands that cut and repair
// can themselves take longer than Soft-RoCE retries.
func TestCableCutForASecond(t *testing.T) {
	runOnLanes(t, laneTest{"alone", lane.cutForASecond})
}

func TestCableFullFaults(t *testing.T) {
	needFullRun(t)
	runOnLanes(t,
		laneTest{"loss", impaired("loss 1%")},
		laneTest{"delay", impaired("delay 20ms")},
		laneTest{"keep-alive can be set", lane.keepAliveCanBeSet},
		laneTest{"a long stop", lane.longStop},
		laneTest{"full backlog", lane.fullBacklog},
		laneTest{"memlock exhausted", lane.memlockExhausted},
		laneTest{"a late answer", lane.lateAnswer},
	)
}

func needFullRun(t *testing.T) {
	if !fullRun {
		leaveOut(t, "the TestCableFull tests are long; `go run ./integration/check -full` runs them")
	}
}

func (l lane) flows(t *testing.T, a agent) []*echoFlow {
	return startFlows(t, a.listener(t, l.anyPort(), ours...))
}

// busyAndIdleFlows have a listener each, or they would share a trunk, which would never be idle.
func (l lane) busyAndIdleFlows(t *testing.T, a agent) (flows []*echoFlow) {
	for _, f := range l.flows(t, a) {
		flows = append(flows, f.rest(t))
	}
	return append(flows, l.flows(t, a)...)
}

// impairedFlows have each carried some hundred packets, or thousands in a full run.
func (l lane) impairedFlows(t *testing.T, netem string) []*echoFlow {
	l.impair(t, netem) // handshakes must get through too
	flows, rounds := l.flows(t, l.far), int64(6)
	if fullRun {
		rounds = 40
	}
	for _, f := range flows {
		f.carries(t, rounds*oneRound-f.written.Load())
	}
	return flows
}

func impaired(netem string) func(lane, *testing.T) {
	return func(l lane, t *testing.T) { requireSurvival(t, l.impairedFlows(t, netem)...) }
}

// Now and then, reordering makes Soft-RoCE fail a queue pair with a remote access
// error, also under librdmacm's rstream.
func (l lane) reordering(t *testing.T) {
	requireQUICToSurvive(t, l.impairedFlows(t, "delay 5ms reorder 75%"))
}

// requireQUICToSurvive lets RDMA break, as long as it says so.
func requireQUICToSurvive(t *testing.T, flows []*echoFlow) {
	t.Helper()
	for _, f := range flows {
		if f.transport == rconn.QUIC {
			requireSurvival(t, f)
		} else if !f.survives(t) {
			t.Logf("%s broke after %d bytes: %v", f.name, f.echoed.Load(), f.near().err)
		}
	}
}

// The kernel tells the dialler's connections that the peer is unreachable.
func (l lane) unansweredLookUp(t *testing.T) {
	const noProbes = -1 // one would meet the outage
	config := rconn.Config{Transports: []rconn.Transport{rconn.RDMA}, KeepAlive: noProbes}
	server, err := l.far.Listen(remote.Options{Transports: config.Transports, KeepAlive: noProbes}, "tcp", l.anyPort())
	require.NoError(t, err)
	closeAtEnd(t, server)
	n := libraryNetwork("", rconn.RDMA, config)
	near, far := n.connect(t, server.Addr().String()), n.accept(t, server)

	l.far.run(t, "ip link set "+l.name+" arp off")
	run(t, "ip neighbour flush dev "+l.name)
	stray, err := net.Dial("udp", l.farHost+":9")
	require.NoError(t, err)
	defer stray.Close()
	_, err = stray.Write([]byte("x"))
	require.NoError(t, err)
	eventually(t, func() error {
		if entry := run(t, "ip neighbour show dev "+l.name+" to "+l.farHost); !strings.Contains(entry, "FAILED") {
			return fmt.Errorf("the look-up has not failed: %s", entry)
		}
		return nil
	})
	l.far.run(t, "ip link set "+l.name+" arp on")
	requireSurvival(t, flowOver(t, near, far))
}

func (l lane) outage(t *testing.T, length time.Duration) {
	began := time.Now()
	repair := l.cut(t)
	time.Sleep(length)
	repair()
	t.Logf("with its commands, an outage of %v took %v", length, time.Since(began))
}

func (l lane) cutForASecond(t *testing.T) {
	flows := l.flows(t, l.far)
	l.outage(t, time.Second)
	requireSurvival(t, flows...)
}

func (l lane) cutForGood(t *testing.T) {
	flows := l.busyAndIdleFlows(t, l.far)
	l.cut(t)
	since := time.Now()
	for _, f := range flows {
		for which, end := range map[string]ending{"near": f.near(), "far": f.far()} {
			f.notices(t, which, end, since, vanishedLimit)
			require.ErrorIs(t, end.err, syscall.ETIMEDOUT, "%s, at the %s end", f.name, which)
		}
		f.requireFarPrefix(t)
	}
}

// TestCableFullOutages measures the outage that a busy connection survives.
func TestCableFullOutages(t *testing.T) {
	needFullRun(t)
	promised := map[rconn.Transport]time.Duration{rconn.RDMA: 2 * time.Second, rconn.QUIC: 10 * time.Second}
	var tests []laneTest
	for _, seconds := range []time.Duration{2, 3, 4, 5, 10, 13, 16, 20, 24, 28} {
		length := seconds * time.Second
		tests = append(tests, laneTest{length.String(), func(l lane, t *testing.T) {
			flows := l.flows(t, l.far)
			time.Sleep(10 * time.Second) // until the others have started, and the guests are calm
			l.outage(t, length)
			for _, f := range flows {
				survived := f.survives(t)
				t.Logf("%s survived %v: %v", f.name, length, survived)
				assert.True(t, survived || length > promised[f.transport], f.name)
			}
		}})
	}
	runOnLanes(t, tests...)
}

func (l lane) keepAliveCanBeSet(t *testing.T) {
	// Neither end may probe, because a failing end hangs up on the other.
	server, err := l.far.Listen(remote.Options{Transports: ours, KeepAlive: -1}, "tcp", l.anyPort())
	require.NoError(t, err)
	closeAtEnd(t, server)
	resting := func(transport rconn.Transport, keepAlive time.Duration) *echoFlow {
		config := only(transport)
		config.KeepAlive = keepAlive
		return startFlowTo(t, server, server.Addr().String(), config).rest(t)
	}
	var eager, patient []*echoFlow
	for _, transport := range ours {
		patient, eager = append(patient, resting(transport, -1)), append(eager, resting(transport, 3*time.Second))
	}
	repair, since := l.cut(t), time.Now()
	for _, f := range eager {
		f.notices(t, "near", f.near(), since, 25*time.Second)
		require.ErrorIs(t, f.near().err, syscall.ETIMEDOUT)
	}
	time.Sleep(time.Until(since.Add(vanishedLimit)))
	repair()
	for _, f := range eager {
		require.NoError(t, f.farEnd.Close()) // it will never know
	}
	requireSurvival(t, patient...)
}

func (l lane) killedPeer(t *testing.T) {
	peer := newVictim(t, l.far)
	flows := l.busyAndIdleFlows(t, peer.agent)
	since := time.Now()
	peer.send(syscall.SIGKILL)
	dying := flows[0].far().at.Sub(since) // until the kernel had closed the agent's TCP connection
	for _, f := range flows {
		f.notices(t, "near", f.near(), since, dying+killedLimit[f.transport])
		if f.transport == rconn.RDMA {
			assert.ErrorIs(t, f.near().err, syscall.ECONNRESET, f.name)
		}
	}
}

func (l lane) stoppedPeer(t *testing.T) {
	peer := newVictim(t, l.far)
	flows := l.flows(t, peer.agent)
	resume := peer.stop(t)
	time.Sleep(5 * time.Second) // longer than a device retries on Linux 6.12
	resume()
	requireSurvival(t, flows...)
}

// As with TCP, something other than the process answers for it on RDMA.
func (l lane) longStop(t *testing.T) {
	peer := newVictim(t, l.far)
	flows := l.busyAndIdleFlows(t, peer.agent)
	resume := peer.stop(t)
	time.Sleep(vanishedLimit + 20*time.Second)
	resume()
	for _, f := range flows {
		assert.Equal(t, f.transport == rconn.RDMA, f.survives(t), "%s: %v", f.name, f.near().err)
	}
}

func (l lane) listenerRestart(t *testing.T) {
	first := l.far.listener(t, l.anyPort(), ours...)
	address, flows := first.Addr().String(), startFlows(t, first)
	require.NoError(t, first.Close())
	for _, transport := range ours {
		_, err := libraryNetwork("", transport, only(transport)).dial(bounded(t), "tcp", address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED, transport)
	}
	requireSurvival(t, append(flows, startFlows(t, l.far.listener(t, address, ours...))...)...)
}

// fallBack dials with no settings, and expects TCP.
func fallBack(t *testing.T, l net.Listener, want fallback.Cause) *echoFlow {
	t.Helper()
	n := defaultsOn("")
	conn := n.connect(t, l.Addr().String())
	requireCause(t, want, fallback.ReasonOf(conn))
	return flowOver(t, conn, acceptFrom(t, l, conn))
}

// acceptFrom requires that the next connection is that of the client.
func acceptFrom(t *testing.T, l net.Listener, client net.Conn) net.Conn {
	t.Helper()
	server := network{transport: transportOf(client)}.accept(t, l)
	require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String(), "one dial, one connection")
	return server
}

// awaitDefaultsOnRDMA dials with no settings until that gives RDMA again.
func awaitDefaultsOnRDMA(t *testing.T, l net.Listener) (f *echoFlow) {
	t.Helper()
	eventually(t, func() error {
		conn, err := rconn.DialContext(bounded(t), "tcp", l.Addr().String())
		require.NoError(t, err)
		server := acceptFrom(t, l, conn)
		if reason := fallback.ReasonOf(conn); reason != nil {
			require.NoError(t, errors.Join(conn.Close(), server.Close()))
			time.Sleep(500 * time.Millisecond)
			return reason
		}
		f = flowOver(t, softRoCE.adopt(t, conn, nil), server)
		return nil
	})
	return f
}

func requireNobodyWaits(t *testing.T, l *remote.Listener) {
	t.Helper()
	require.NoError(t, l.SetDeadline(time.Now().Add(time.Second)))
	_, err := l.Accept()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded, "a connection that no dial returned")
}

func (l lane) rdmaIsDropped(t *testing.T) {
	server := l.far.listener(t, l.anyPort())
	restore := l.dropAtFarEnd(t, roceOnly)
	first, second := fallBack(t, server, fallback.PeerSilent), fallBack(t, server, fallback.PeerSilent)
	assert.NotContains(t, fallback.ReasonOf(first.conn).Error(), "earlier dial")
	assert.Contains(t, fallback.ReasonOf(second.conn).Error(), "earlier dial", "the silence cost a second wait")

	restore() // the kernel repeats the first request, and its answer clears the peer's name
	requireSurvival(t, first, second, awaitDefaultsOnRDMA(t, server))
	requireNobodyWaits(t, server)
}

// The request of the dial that falls back is answered, but too late.
func (l lane) lateAnswer(t *testing.T) {
	peer := newVictim(t, l.far)
	server := peer.listener(t, l.anyPort())
	resume := peer.stop(t)
	conn := defaultsOn("").connect(t, server.Addr().String())
	requireCause(t, fallback.PeerSilent, fallback.ReasonOf(conn))
	resume()
	requireSurvival(t, flowOver(t, conn, acceptFrom(t, server, conn)), awaitDefaultsOnRDMA(t, server))
	requireNobodyWaits(t, server)
}

// The handshake's packets are small, and get through.
func (l lane) unequalMTUs(t *testing.T) {
	server := l.far.listener(t, l.anyPort(), ours...)
	l.dropAtFarEnd(t, largeUDP...)
	client, since := softRoCE.connect(t, server.Addr().String()), time.Now()
	f := flowOver(t, client, softRoCE.accept(t, server))
	requireSurvival(t, startFlow(t, server, rconn.QUIC))
	f.notices(t, "near", f.near(), since, vanishedLimit)
	require.ErrorIs(t, f.near().err, syscall.ETIMEDOUT)
	assert.Positive(t, f.echoed.Load(), "the small writes")
	require.False(t, f.survives(t))
}

// scarceListener is in a process that may pin only so many bytes.
func (l lane) scarceListener(t *testing.T, memlock int, options remote.Options) *remote.Listener {
	peer := farAgent(t)
	peer.dropRoot(t, memlock)
	server, err := peer.Listen(options, "tcp", l.anyPort())
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// This is the backlog of queue pairs, where a bare rsocket waits for Accept.
func (l lane) fullBacklog(t *testing.T) {
	const queued = 8
	server := l.scarceListener(t, 2*queued*qpstream.Sizes{}.Footprint(), remote.Options{Rsockets: true}) // half of the limit is for them
	address, running := server.Addr().String(), startFlow(t, server, rconn.RDMA)
	clients := map[string]net.Conn{}
	keep := func(conn net.Conn) { clients[transportOf(conn).String()+conn.LocalAddr().String()] = conn }
	for {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		conn, err := bareRoCE.dial(ctx, "tcp", address)
		if cancel(); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded, "as on TCP, a dial waits for a place")
			break
		}
		keep(bareRoCE.adopt(t, conn, err))
	}
	assert.InDelta(t, queued, len(clients), 1, "the listener itself holds one more")
	overflow := defaultsOn("").connect(t, address)
	requireCause(t, fallback.PeerSilent, fallback.ReasonOf(overflow))
	keep(overflow)

	for range len(clients) {
		setAcceptDeadline(t, server, patience)
		conn, err := server.Accept()
		require.NoError(t, err)
		client := clients[transportOf(conn).String()+conn.RemoteAddr().String()]
		require.NotNil(t, client, "a connection that no dial returned")
		renew(t, client, conn)
		write(t, client, noise(1000))
		requireRead(t, conn, noise(1000))
		require.NoError(t, errors.Join(client.Close(), conn.Close()))
	}
	requireSurvival(t, running, awaitDefaultsOnRDMA(t, server))
	requireNobodyWaits(t, server)
}

func (l lane) memlockExhausted(t *testing.T) {
	server := l.scarceListener(t, 512<<10, remote.Options{})
	running := startFlow(t, server, rconn.RDMA)
	var hoard []net.Conn
	var overflow *echoFlow
	for ctx, dial := bounded(t), dedicatedRoCE.dial; overflow == nil; {
		conn, err := dial(ctx, "tcp", server.Addr().String())
		if err != nil {
			requireDialCause(t, fallback.PeerMemlock, err)
			dial = (&rconn.Dialer{Config: rconn.Config{Dedicated: true}}).DialContext // now with a fallback
			continue
		}
		accepted := acceptFrom(t, server, conn)
		switch reason := fallback.ReasonOf(conn); {
		case reason == nil:
			hoard = append(hoard, conn, accepted)
			require.Less(t, len(hoard), 200, "the limit does not hold")
		case reason.Cause == fallback.PeerSilent: // a busy guest's answer came late
			require.NoError(t, errors.Join(conn.Close(), accepted.Close()))
			time.Sleep(500 * time.Millisecond)
		default:
			requireCause(t, fallback.PeerMemlock, reason)
			overflow = flowOver(t, defaultsOn("").adopt(t, conn, nil), accepted)
		}
	}
	requireSurvival(t, overflow, running)
	for _, conn := range hoard {
		require.NoError(t, conn.Close())
	}
	requireSurvival(t, awaitDefaultsOnRDMA(t, server))
	requireNobodyWaits(t, server)
}

func TestCableFullUnansweredDialsDelayNoOther(t *testing.T) {
	needFullRun(t)
	const dials = 100
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	deaf, open := newLane(t, far), newLane(t, far)
	deaf.dropAtFarEnd(t, roceOnly)
	server := far.listener(t, open.anyPort(), rconn.RDMA)
	withAHandshake := func() *echoFlow {
		return startFlowTo(t, server, server.Addr().String(), rconn.Config{Transports: []rconn.Transport{rconn.RDMA}, Dedicated: true})
	}
	running := withAHandshake()

	ctx, giveUp := context.WithCancel(bounded(t))
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer giveUp()
	for range dials {
		waiting.Go(func() {
			_, err := dedicatedRoCE.dial(ctx, "tcp", deaf.farHost+":80")
			assert.ErrorIs(t, err, context.Canceled, "it ended before the other connections had done their work")
		})
	}
	eventually(t, func() error {
		if out := strings.Count(run(t, "rdma resource show cm_id"), "state CONNECT ") - 1; out < dials {
			return fmt.Errorf("%d requests are out", out)
		}
		return nil
	})
	began := time.Now()
	during := withAHandshake()
	t.Logf("beside them, a dial and an echo took %v", time.Since(began))
	requireSurvival(t, running, during)

	giveUp() // nor may their ends hold anybody up
	began = time.Now()
	after := withAHandshake()
	t.Logf("as they ended, %v", time.Since(began))
	requireSurvival(t, after)
}

// The conformance suite has the same for trunks, where Write takes only what Close can vouch for.
func TestCableFullThousandClosesToAStoppedPeer(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	peer := newVictim(t, far)
	server := peer.listener(t, testbed.PeerIPv4+":0", rconn.RDMA)
	var clients []net.Conn
	for range 1000 {
		conn, err := bareRoCE.dial(bounded(t), "tcp", server.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		clients = append(clients, conn)
		setAcceptDeadline(t, server, patience)
		_, err = server.Accept()
		require.NoError(t, err)
	}
	peer.stop(t)
	// Its device takes a window's worth for it. Close must wait for the rest.
	beyondWindow := noise(9 << 10)
	for _, conn := range clients {
		renew(t, conn)
		write(t, conn, beyondWindow)
	}

	began := time.Now()
	for _, conn := range clients {
		_ = requireOpError(t, conn.Close(), "close", syscall.ETIMEDOUT)
	}
	t.Log("closing took", time.Since(began))
	assert.Less(t, time.Since(began), time.Minute, "if each Close waited its 250 ms, it would be four")
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.ErrorIs(t, clients[len(clients)-1].(*rconn.Conn).Drain(brief), context.DeadlineExceeded, "there was nothing to wait for")
}
