package trunk

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (r *rig) fillBacklog() {
	for range maxBacklog {
		r.dial(0)
	}
	require.Equal(r, maxBacklog, r.backlog())
}

func TestBacklogKeepsTheOrderOfDialsAcrossTrunks(t *testing.T) {
	over(t, link{}, func(r *rig) {
		var dialled []netip.AddrPort
		for i := range 12 {
			dialled = append(dialled, r.dial(i%3).LocalAddr())
			r.backlog()
		}
		for _, want := range dialled {
			require.Equal(r, want, r.accept().RemoteAddr())
		}
	})
}

func TestTrunksTakeTurnsAtAFullBacklog(t *testing.T) {
	over(t, link{}, func(r *rig) {
		r.fillBacklog()
		impatient, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(r, r.begin(impatient, 0, r.request()).result(), context.DeadlineExceeded)

		var dials []*dialling
		for _, key := range []int{0, 0, 0, 1, 1, 2} {
			dials = append(dials, r.begin(r.Context(), key, r.request()))
		}
		for _, next := range []int{0, 3, 5, 1, 4, 2} {
			require.True(r, dials[next].waiting())
			r.accept()
			require.False(r, dials[next].waiting(), "dial %d", next)
			require.NoError(r, dials[next].result())
			require.Equal(r, maxBacklog, r.backlog())
		}
	})
}

func opens(first, count int) (frames []frame) {
	for id := range count {
		frames = append(frames, frame{frameOpen, 0, streamID(first + id)})
	}
	return frames
}

func TestDiallerThatNeverConfirmsHoldsUpNoOther(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p := r.rawDialler()
		p.send(opens(1, maxBacklog+1)...)
		answers := map[frameType]int{}
		for _, f := range p.frames(r.T) {
			answers[f.kind]++
		}
		require.Equal(r, map[frameType]int{frameReady: maxUnconfirmed, frameQueued: maxBacklog + 1 - maxUnconfirmed}, answers)
		r.pair()
		require.Zero(r, r.backlog())
	})
}

func TestTooManyWaitingDialsAreRefusedAtOnce(t *testing.T) {
	over(t, link{}, func(r *rig) {
		r.fillBacklog()
		for range maxQueued / MaxStreams {
			r.rawDialler().send(opens(1, MaxStreams)...)
		}
		err := r.begin(r.Context(), 0, r.request()).result()
		require.ErrorIs(r, err, syscall.ECONNREFUSED)
		require.ErrorContains(r, err, "65536 dials waiting")
	})
}

func TestTooManyTrunksAreRefused(t *testing.T) {
	over(t, link{capacity: 128}, func(r *rig) {
		for range maxTrunks {
			r.rawDialler()
		}
		require.ErrorIs(r, r.begin(r.Context(), 0, r.request()).result(), errTooManyTrunks)
		r.carriers[0].fail()
		r.backlog()
		r.pair()
	})
}

func TestResetMayCrossARefusalOnce(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p := r.rawDialler()
		p.send(frame{frameOpen, ownPort, 1}, frame{frameOpen, ownPort, 2}, frame{frameReset, 0, 2})
		require.ElementsMatch(r, []frame{{frameReady, 40000, 1}, {frameRefuse, int(refusedPortInUse), 2}}, p.frames(r.T))
		require.Empty(r, r.broken)
		p.send(frame{frameReset, 0, 2})
		r.requireBroken(p, "reset out of turn")
	})
}

func TestPortIsTakenUntilTheServerCloses(t *testing.T) {
	over(t, link{}, func(r *rig) {
		request := r.request()
		request.Dedicated, request.OwnPort = true, true
		client, err := r.try(r.Context(), 0, request)
		require.NoError(r, err)
		server := r.accept()
		require.EqualValues(r, 40000, server.RemoteAddr().Port())
		require.NoError(r, client.Close())
		require.ErrorIs(r, r.begin(r.Context(), 0, request).result(), syscall.EADDRINUSE)
		require.NoError(r, server.Close())
		require.NoError(r, r.begin(r.Context(), 0, request).result())
	})
}

func TestPortsRunOutForOneAddressOnly(t *testing.T) {
	over(t, link{}, func(r *rig) {
		ports, leases := r.listener.options.Ports, map[uint16]*portLease{}
		for range portCount - 1 {
			lease, _ := ports.lease(netip.MustParseAddr("192.0.2.1"), 0)
			defer lease.release()
			leases[lease.port] = lease
		}
		last := r.dial(0).LocalAddr().Port()
		assert.Len(r, leases, portCount-1)
		assert.Nil(r, leases[last])
		require.ErrorIs(r, r.begin(r.Context(), 0, r.request()).result(), syscall.EADDRNOTAVAIL)
		other, why := ports.lease(netip.MustParseAddr("192.0.2.3"), 0)
		require.Equal(r, notRefused, why)
		other.release()
	})
}

func TestClosingTheListenerKeepsOnlyWhatWasAccepted(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.fillBacklog()
		unaccepted, queued := r.streams[2], r.begin(r.Context(), 0, r.request())
		r.listener.Close()
		_, err := r.listener.Accept()
		require.ErrorIs(r, err, net.ErrClosed)
		require.ErrorIs(r, queued.result(), syscall.ECONNREFUSED)
		r.requireRest(unaccepted, nil, syscall.ECONNRESET)

		r.requireCarries(client, server, 1<<20)
		require.NoError(r, client.Close())
		r.backlog()
		require.True(r, r.carriers[0].isReleased(), "a retired trunk goes with its last stream")
	})
}

func TestConfirmMayCrossTheListenersClose(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p := r.rawDialler()
		p.send(frame{frameOpen, 0, 1})
		p.frames(r.T)
		r.listener.Close()
		require.Equal(r, []frame{{frameReset, 0, 1}, {frameRetire, 0, 0}}, p.frames(r.T))
		p.send(frame{frameConfirm, 0, 1}, frame{frameData, 10, 1}, frame{frameOpen, 0, 2})
		require.Equal(r, []frame{{frameRefuse, int(refusedRetired), 2}}, p.frames(r.T))
		p.send(frame{frameClose, 0, 1})
		require.True(r, p.isReleased())
	})
}
