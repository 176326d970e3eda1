package integration

import (
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// These are the faults of the control connection, and those that end a trunk.

func TestEmulatedFailoverOverANewControlConnection(t *testing.T) {
	for name, fault := range map[string]func(r *failoverRig) (noticed time.Duration){
		"reset": func(r *failoverRig) time.Duration {
			server := r.controlFlow(r.server)
			r.controlFlow(r.client).Reset()
			server.Reset()
			return 0
		},
		"reset at the dialler": func(r *failoverRig) time.Duration {
			r.controlFlow(r.client).Drop()
			r.controlFlow(r.client).Reset()
			return 0
		},
		"reset at the listener": func(r *failoverRig) time.Duration { r.controlFlow(r.server).Reset(); return 15 * time.Second },
		"dropped":               func(r *failoverRig) time.Duration { r.controlFlow(r.client).Drop(); return 150 * time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.start(2)
				time.Sleep(fault(r) + time.Second)
				r.requireMoves(0, 0)
				r.outage(func() { r.start(1) })
				r.requirePause(longestPause)
				r.requireMoves(1, 1)
			})
		})
	}
}

func TestEmulatedFailoverRetiresATrunkWhoseRedialIsRefused(t *testing.T) {
	for _, verdict := range []rconntest.Verdict{rconntest.Reject, rconntest.Drop} {
		t.Run(string(verdict), func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.start(2)
				require.NoError(r.t, r.server.FilterTCP(r.port(), verdict))
				r.controlFlow(r.client).Reset()
				time.Sleep(5 * time.Second)
				require.Error(r.t, failureOf(r.dial(bounded(r.t), "tcp", net.JoinHostPort(r.host, portOf(r.l.Addr())))))

				require.NoError(r.t, r.server.FilterTCP(r.port(), rconntest.Allow))
				r.start(1)
				assert.Equal(r.t, 2, queuePairsOn(r.client), "the new connection is on the old trunk")
				require.NoError(r.t, r.load.on(rconn.RDMA, ""))
				r.requirePause(longestPause)
				for _, end := range r.load.ends[:4] {
					require.NoError(r.t, end.Close())
				}
				time.Sleep(time.Second)
				assert.Equal(r.t, 1, queuePairsOn(r.client), "the old trunk has outlived its streams")
			})
		})
	}
}

// timeRead returns a function that waits for the failure of a Read.
func timeRead(conn net.Conn) func() (time.Duration, error) {
	var (
		begun, done = time.Now(), make(chan struct{})
		took        time.Duration
		err         error
	)
	go func() {
		defer close(done)
		if err = conn.SetDeadline(begun.Add(time.Hour)); err == nil {
			err = readError(conn)
		}
		took = time.Since(begun)
	}()
	return func() (time.Duration, error) {
		<-done
		return took, err
	}
}

func TestEmulatedFailoverNoticesAKilledPeerAtOnce(t *testing.T) {
	for name, before := range map[string]func(*failoverRig, net.Conn){
		"on RDMA": func(*failoverRig, net.Conn) {},
		"on TCP":  moveToTCP,
		"with no control connection": func(r *failoverRig, _ net.Conn) {
			require.NoError(r.t, r.server.FilterTCP(r.port(), rconntest.Reject))
			r.controlFlow(r.client).Reset()
			r.controlFlow(r.server).Reset()
		},
	} {
		t.Run(name, func(t *testing.T) {
			atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
				own, survivor := r.openAt(host)
				before(r, own)
				time.Sleep(time.Second)
				host.Kill()
				if name == "on TCP" {
					requireRead(r.t, survivor, farewell)
				}
				took, err := timeRead(survivor)()
				require.ErrorIs(r.t, err, syscall.ECONNRESET)
				assert.Less(r.t, took, time.Millisecond)
				if name != "on TCP" {
					r.requireMoves(0, 0)
				}
			})
		})
	}
}

// moveToTCP writes the farewell.
func moveToTCP(r *failoverRig, conn net.Conn) {
	r.link().CutRDMA()
	write(r.t, conn, farewell)
	time.Sleep(longestPause)
	require.Equal(r.t, rconn.TCP, rconn.TransportOf(conn))
}

func TestEmulatedFailoverGivesUpWhenTCPDoes(t *testing.T) {
	// These find a vanished host within 45 s, as a queue pair with no TCP beside it does.
	brisk := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 10 * time.Second, Count: 3}
	for name, c := range map[string]struct {
		rconn.Config
		onTCP, written bool
		// limit is TCP's, and late what a trunk may add, since it counts from its first probe.
		limit, late time.Duration
	}{
		"idle":                   {limit: 150 * time.Second, late: 16 * time.Second},
		"idle on TCP":            {onTCP: true, limit: 150 * time.Second, late: 16 * time.Second},
		"written":                {written: true, limit: 925 * time.Second, late: time.Second},
		"written on TCP":         {onTCP: true, written: true, limit: 925 * time.Second, late: 4 * time.Second},
		"KeepAlive":              {Config: rconn.Config{KeepAlive: time.Minute}, limit: 195 * time.Second, late: 61 * time.Second},
		"KeepAliveConfig":        {Config: rconn.Config{KeepAlive: time.Hour, KeepAliveConfig: brisk}, limit: 35 * time.Second, late: 6 * time.Second},
		"KeepAliveConfig on TCP": {Config: rconn.Config{KeepAliveConfig: brisk}, onTCP: true, limit: 35 * time.Second, late: 6 * time.Second},
		"no keep-alive":          {Config: rconn.Config{KeepAlive: -1}, limit: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
				r.configure(c.Config)
				ours, peers := r.openAt(host)
				if c.onTCP {
					moveToTCP(r, ours)
					requireRead(r.t, peers, farewell)
				}
				time.Sleep(time.Second) // by when the trunk knows that all has arrived
				plain := c.Config
				plain.Transports = []rconn.Transport{rconn.TCP}
				r.client.SetConfig(plain)
				theirs, _ := r.openAt(host)
				time.Sleep(10 * time.Millisecond)

				r.link().Cut()
				if c.written {
					write(r.t, ours, farewell)
					write(r.t, theirs, farewell)
				}
				trunks, tcps := timeRead(ours), timeRead(theirs)
				want := error(syscall.ETIMEDOUT)
				if c.KeepAlive < 0 {
					want = os.ErrDeadlineExceeded
				}
				tcpTook, err := tcps()
				require.ErrorIs(r.t, err, want)
				require.Equal(r.t, c.limit, tcpTook.Round(time.Second))
				took, err := trunks()
				r.t.Log("TCP gave up after", tcpTook, "and the trunk after", took)
				require.ErrorIs(r.t, err, want)
				assert.True(r.t, requireOpError(r.t, err, "read", want).Timeout())
				assert.WithinRange(r.t, time.Time{}.Add(took), time.Time{}.Add(tcpTook-time.Second), time.Time{}.Add(tcpTook+c.late))
				r.link().Restore()
			})
		})
	}
}

func TestEmulatedFailoverNeedsTCPInBothLists(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
		host.SetConfig(only(rconn.RDMA))
		if host == r.server {
			r.client.SetConfig(rconn.Config{Rsockets: true})
		}
		busy, idle := r.open()
		r.link().CutRDMA()
		write(r.t, busy, farewell)
		for limit, failure := range map[time.Duration]func() (time.Duration, error){3 * time.Second: timeRead(busy), 18 * time.Second: timeRead(idle)} {
			took, err := failure()
			require.ErrorIs(r.t, err, syscall.ETIMEDOUT)
			assert.Less(r.t, took, limit)
		}
		assert.Equal(r.t, fallback.Cause(""), rconn.MetricsOf(busy).Fallback)
		r.requireMoves(0, 0)
	})
}
