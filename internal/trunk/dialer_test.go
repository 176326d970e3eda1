package trunk

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// slowRequest has a handshake that takes a second.
func (r *rig) slowRequest() Request {
	request := r.request()
	request.Connect = func(ctx context.Context) (Carrier, error) {
		select {
		case <-time.After(time.Second):
			return r.connect(ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return request
}

func TestDialsShareAHandshakeThatOutlastsTheFirst(t *testing.T) {
	over(t, link{maxStreams: 40}, func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		first := r.begin(ctx, 0, r.slowRequest())
		var dials []*dialling
		for range 100 {
			dials = append(dials, r.begin(r.Context(), 0, r.slowRequest()))
		}
		cancel()
		require.ErrorIs(r, first.result(), context.Canceled)
		for _, d := range dials {
			require.NoError(r, d.result())
		}
		require.Len(r, r.carriers, 3, "a full trunk brings one more")
		require.Equal(r, 100, r.backlog())
	})
}

func TestHandshakeThatNobodyWaitsForIsGivenUp(t *testing.T) {
	over(t, link{}, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(r, r.begin(ctx, 0, r.slowRequest()).result(), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		require.Empty(r, r.carriers)
	})
}

func TestDialDoesNotInheritAnOlderHandshakesFailure(t *testing.T) {
	over(t, link{}, func(r *rig) {
		early := r.request()
		early.Connect = func(context.Context) (Carrier, error) {
			time.Sleep(time.Second)
			return nil, syscall.ECONNREFUSED
		}
		first, second := r.begin(r.Context(), 0, early), r.begin(r.Context(), 0, r.request())
		require.ErrorIs(r, first.result(), syscall.ECONNREFUSED)
		require.NoError(r, second.result())
	})
}

func TestDialThatMayNotClaimIsNeverAccepted(t *testing.T) {
	over(t, link{}, func(r *rig) {
		request, lost := r.request(), errors.New("another transport has won")
		request.Attempt = claim(func() error { return lost })
		require.ErrorIs(r, r.begin(r.Context(), 0, request).result(), lost)
		require.Zero(r, r.backlog())
		require.Empty(r, r.listener.options.Ports.byHost)
	})
}

// An inquirer is an Attempt that keeps the means to ask whether the peer is alive.
type inquirer struct{ latest atomic.Pointer[func() bool] }

func (i *inquirer) Expecting(alive func() bool) { i.latest.Store(&alive) }
func (*inquirer) Claim() error                  { return nil }

func (i *inquirer) alive() bool {
	alive := i.latest.Load()
	return alive != nil && (*alive)()
}

func TestListenerIsAliveWhileTheDialWaitsForTheLock(t *testing.T) {
	over(t, link{}, func(r *rig) {
		first, _ := r.pair()
		request, attempt := r.request(), new(inquirer)
		request.Attempt = attempt
		first.Lock()
		dialled := make(chan error)
		go func() {
			_, err := r.adopt(r.dialer.Dial(r.Context(), 0, request))
			dialled <- err
		}()
		for attempt.latest.Load() == nil {
			runtime.Gosched() // a bubble cannot wait for a goroutine that wants a mutex
		}
		assert.True(r, attempt.alive())
		first.Unlock()
		require.NoError(r, <-dialled)
	})
}

func TestListenerIsAliveWhileFramesCome(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p, _ := r.rawListener()
		p.send(frame{frameReady, 1, 1})
		request, attempt := r.request(), new(inquirer)
		request.Attempt = attempt
		r.begin(r.Context(), -1, request)
		synctest.Wait()
		alive := attempt.alive
		assert.True(r, alive(), "it has only just been asked")
		time.Sleep(answerGrace)
		assert.False(r, alive())
		p.send(frame{frameData, 1, 1})
		assert.True(r, alive(), "it is at work on another stream")
		assert.False(r, alive())
		p.send(frame{frameQueued, 0, 2})
		time.Sleep(time.Hour)
		alive() // for that frame
		assert.True(r, alive(), "its backlog is full")
	})
}

func TestOpenThatCrossesTheRetireReachesTheSuccessor(t *testing.T) {
	for name, streams := range map[string]int{"refused": 1, "hung up": 0} {
		t.Run(name, func(t *testing.T) {
			over(t, link{delay: time.Millisecond}, func(r *rig) {
				if client, _ := r.pair(); streams == 0 {
					require.NoError(r, client.Close())
				}
				time.Sleep(time.Second)
				r.listener.Close()
				r.listen(Options{})
				client, server := r.pair()
				r.requireCarries(client, server, 10)
				require.Len(r, r.carriers, 2)
			})
		})
	}
}

func TestStreamNumbersRunOut(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		for _, s := range []*Stream{client, server} {
			s.Lock()
			s.trunk.lastID = math.MaxUint32 - MaxStreams - 1
			s.Unlock()
		}
		for _, trunks := range []int{1, 1, 2} {
			client, server = r.pair()
			r.requireCarries(client, server, 10)
			require.Len(r, r.carriers, trunks)
		}
	})
}

func TestDiallerThatKeepsGivingUpMovesOnBeforeItIsThrownOut(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		request := r.request()
		request.Attempt = claim(func() error { return context.Canceled })
		for range fruitlessToRetire {
			_, err := r.try(r.Context(), 0, request)
			require.ErrorIs(r, err, context.Canceled)
		}
		require.Len(r, r.carriers, 1)
		synctest.Wait()
		r.pair()
		require.Len(r, r.carriers, 2)
		r.requireCarries(client, server, 10)
	})
}

func TestIdleTrunksGo(t *testing.T) {
	over(t, link{}, func(r *rig) {
		gone := func(c *testCarrier, after time.Duration) bool {
			time.Sleep(after)
			synctest.Wait()
			return c.isReleased() && c.peer.isReleased()
		}
		client, _ := r.pair()
		assert.False(r, gone(r.carriers[0], time.Hour), "it has a stream")
		require.NoError(r, client.Close())
		assert.False(r, gone(r.carriers[0], IdleLimit-1))
		assert.True(r, gone(r.carriers[0], 1))

		silent := r.rawDialler()
		assert.False(r, gone(silent.testCarrier, 2*IdleLimit-1))
		assert.True(r, gone(silent.testCarrier, 1))

		request := r.request()
		request.Dedicated = true
		client, err := r.try(r.Context(), 0, request)
		require.NoError(r, err)
		require.NoError(r, client.Close())
		assert.True(r, gone(r.carriers[2], 0), "a dedicated one goes with its stream")
	})
}
