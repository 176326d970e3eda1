package integration

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// A failoverRig is two hosts with TCP, on a fake clock. The server listens on all its addresses.
type failoverRig struct {
	twoHosts
	t       *testing.T
	l       net.Listener
	load    *load
	logs    map[*rconntest.Host]*moveLog
	atStart rconn.Metrics
	opened  []net.Conn
}

// onFailoverRig also checks that the load has had every byte, and that nothing is left in the end.
func onFailoverRig(t *testing.T, test func(*failoverRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &failoverRig{
			twoHosts: hostsWithTCP(t, rconn.Config{}, rconn.RDMA), t: t, load: &load{t: t, rest: 2 * time.Second}, atStart: rconn.ProcessMetrics(),
		}
		r.logs = map[*rconntest.Host]*moveLog{r.client: {}, r.server: {}}
		r.configure(rconn.Config{})
		r.link().SetDelay(100 * time.Microsecond)
		func() {
			defer r.load.finish()
			test(r)
		}()
		for _, conn := range r.opened {
			_ = conn.Close() // many have failed, or been closed
		}
		_ = r.l.Close()
		r.requireNothingLeft(t)
	})
}

// atEachEnd runs a test with the dialler's host as its subject, and with the listener's.
func atEachEnd(t *testing.T, test func(r *failoverRig, subject, peer *rconntest.Host)) {
	t.Run("dialler", func(t *testing.T) { onFailoverRig(t, func(r *failoverRig) { test(r, r.client, r.server) }) })
	t.Run("listener", func(t *testing.T) { onFailoverRig(t, func(r *failoverRig) { test(r, r.server, r.client) }) })
}

// requireNothingLeft waits until idle devices have been closed.
func (b twoHosts) requireNothingLeft(t *testing.T) {
	time.Sleep(5 * time.Minute)
	for _, host := range []*rconntest.Host{b.client, b.server} {
		assert.Zero(t, kernelOf(host).Usage(), host.Addr())
		assert.Empty(t, tcpOf(host).Flows(), host.Addr())
	}
}

func (r *failoverRig) configure(config rconn.Config) {
	for host, log := range r.logs {
		config.Logger = slog.New(log)
		host.SetConfig(config)
	}
}

// addDevices gives each host one more.
func (r *failoverRig) addDevices(server, client string) {
	require.NoError(r.t, r.server.AddDevice(rconntest.MLX5, netip.MustParseAddr(server)))
	require.NoError(r.t, r.client.AddDevice(rconntest.MLX5, netip.MustParseAddr(client)))
}

func (r *failoverRig) port() uint16 { return r.l.Addr().(*net.TCPAddr).AddrPort().Port() }

// open returns a connection with no deadline.
func (r *failoverRig) open() (client, server halfCloser) {
	if r.l == nil {
		r.l = r.listenerAt(r.t, ":0")
	}
	dialled, err := r.dial(bounded(r.t), "tcp", net.JoinHostPort(r.host, portOf(r.l.Addr())))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = dialled.Close() })
	setAcceptDeadline(r.t, r.l, patience)
	accepted, err := r.l.Accept()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = accepted.Close() })
	r.opened = append(r.opened, dialled, accepted)
	return dialled.(halfCloser), accepted.(halfCloser)
}

// openAt is open, with one host's end first.
func (r *failoverRig) openAt(host *rconntest.Host) (own, peers halfCloser) {
	if own, peers = r.open(); host == r.server {
		return peers, own
	}
	return own, peers
}

// start adds to the load, and lets it run for a second.
func (r *failoverRig) start(connections int) {
	pairs := make([][2]halfCloser, connections)
	for i := range pairs {
		pairs[i][0], pairs[i][1] = r.open()
	}
	for _, pair := range pairs {
		r.load.add(pair[0], pair[1])
	}
	time.Sleep(time.Second)
}

// awaitOn returns how long it has taken all of the load to be on a transport.
func (r *failoverRig) awaitOn(transport rconn.Transport, cause fallback.Cause, limit time.Duration) time.Duration {
	r.t.Helper()
	begun := time.Now()
	for r.load.on(transport, cause) != nil && time.Since(begun) < limit {
		time.Sleep(50 * time.Millisecond)
	}
	require.NoError(r.t, r.load.on(transport, cause), "after %v", limit)
	return time.Since(begun)
}

// awaitTCP allows for a load that is resting.
func (r *failoverRig) awaitTCP() {
	r.t.Helper()
	r.awaitOn(rconn.TCP, fallback.PathFailed, r.load.rest+time.Second)
}

func (r *failoverRig) awaitRDMA() {
	r.t.Helper()
	r.t.Log("on RDMA after", r.awaitOn(rconn.RDMA, "", 15*time.Second))
}

// outage takes the load to TCP and back.
func (r *failoverRig) outage(meanwhile func()) {
	r.t.Helper()
	r.link().CutRDMA()
	r.awaitTCP()
	meanwhile()
	r.link().Restore()
	r.awaitRDMA()
}

// requirePause ends the load.
func (r *failoverRig) requirePause(limit time.Duration) {
	r.t.Helper()
	pause := r.load.finish()
	r.t.Log("the longest pause was", pause)
	require.LessOrEqual(r.t, pause, limit)
}

// requireMoves checks each end's log, and the counts, which have both ends in them.
func (r *failoverRig) requireMoves(toTCP, back int) {
	r.t.Helper()
	synctest.Wait()
	for host, log := range r.logs {
		causes, returns := log.moves()
		require.Len(r.t, causes, toTCP, host.Addr())
		require.NotContains(r.t, causes, fallback.Cause(""))
		require.Equal(r.t, back, returns, host.Addr())
	}
	now := rconn.ProcessMetrics()
	require.EqualValues(r.t, 2*toTCP, now.Failovers-r.atStart.Failovers)
	require.EqualValues(r.t, 2*back, now.Failbacks-r.atStart.Failbacks)
}

// watchRequests returns when the dialler has asked for queue pairs, from now on.
func (r *failoverRig) watchRequests() (times func() []time.Time) {
	var (
		mu   sync.Mutex
		seen []time.Time
	)
	kernelOf(r.client).InterceptCM(func(command uverbs.CMCommand) error {
		mu.Lock()
		defer mu.Unlock()
		if command == uverbs.CMConnect {
			seen = append(seen, time.Now())
		}
		return nil
	})
	return func() []time.Time {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

// controlFlow returns a host's end of the only TCP connection.
func (r *failoverRig) controlFlow(host *rconntest.Host) tcp.Flow {
	flows := tcpOf(host).Flows()
	require.Len(r.t, flows, 1)
	return flows[0]
}

func lose(from, to *rconntest.Host, loss emulator.Loss) (reached <-chan struct{}) {
	return kernelOf(from).SetLoss(to.Addr(), loss)
}

// A moveLog is a slog.Handler that keeps the moves.
type moveLog struct {
	mu      sync.Mutex
	causes  []fallback.Cause
	returns int
}

func (*moveLog) Enabled(context.Context, slog.Level) bool { return true }
func (m *moveLog) WithAttrs([]slog.Attr) slog.Handler     { return m }
func (m *moveLog) WithGroup(string) slog.Handler          { return m }

func (m *moveLog) Handle(_ context.Context, record slog.Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch record.Message {
	case "trunk is back on RDMA":
		m.returns++
	case "trunk has moved to TCP":
		var cause fallback.Cause
		for attribute := range record.Attrs {
			if reason, ok := attribute.Value.Any().(*fallback.Reason); ok {
				cause = reason.Cause
			}
		}
		m.causes = append(m.causes, cause)
	}
	return nil
}

func (m *moveLog) moves() (toTCP []fallback.Cause, back int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.causes), m.returns
}
