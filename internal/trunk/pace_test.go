package trunk

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// together has writes arrive as one batch.
func (r *rig) together(write func()) {
	r.carriers[0].peer.stop(true)
	write()
	r.carriers[0].peer.stop(false)
	synctest.Wait()
}

func (c *testCarrier) flushCount() [2]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return [2]int{c.flushes, c.solicits}
}

func TestReadersThatAnswerTogetherShareAFlush(t *testing.T) {
	over(t, link{dearFlush: true}, func(r *rig) {
		const count = 32
		var clients, servers [count]*Stream
		for i := range count {
			clients[i], servers[i] = r.pair()
		}
		// All but the first stand for readers that have been woken, and have yet to run.
		trunk, server := servers[0].trunk, r.carriers[0].peer
		synctest.Wait()
		trunk.mu.Lock()
		for _, s := range servers[1:] {
			s.noteAwake()
		}
		trunk.mu.Unlock()

		before := server.flushCount()
		for _, s := range servers[:count-1] {
			r.write(s, []byte("x"))
		}
		require.Equal(r, before, server.flushCount())
		r.write(servers[count-1], []byte("x"))
		require.Equal(r, [2]int{before[0] + 1, before[1] + 1}, server.flushCount())
		for _, s := range clients {
			_, err := s.Read(make([]byte, 1))
			require.NoError(r, err)
		}
	})
}

func TestCorkIsGoneWhenTheWokenReadersHaveRun(t *testing.T) {
	over(t, link{dearFlush: true}, func(r *rig) {
		var clients []*Stream
		var serving sync.WaitGroup
		for i := range 16 {
			client, server := r.pair()
			clients = append(clients, client)
			serving.Go(func() {
				_, err := server.Read(make([]byte, 1))
				if assert.NoError(r, err) && i%2 == 0 { // the others never write
					r.write(server, []byte("y"))
				}
			})
		}
		synctest.Wait()
		r.together(func() {
			for _, s := range clients {
				r.write(s, []byte("x"))
			}
		})
		serving.Wait()
		for i := 0; i < len(clients); i += 2 {
			require.True(r, clients[i].Readable())
		}
	})
}

func TestCorkHoldsOnlySoMuchAndSoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cork{awake: 1, flushTime: 10 * time.Microsecond}
		require.False(t, c.holds(maxCorked))
		require.True(t, c.holds(1))
		time.Sleep(c.limit())
		require.True(t, c.holds(2))
		time.Sleep(4 * c.limit())
		require.False(t, c.holds(3))
		c.release(func() {})
		for range corkRest {
			require.False(t, c.holds(1), "a slow program has kept the last one")
		}
		require.True(t, c.holds(1))
		c.pressing = true
		require.False(t, c.holds(1))
	})
}

func TestBulkKeepsLittleInFlightBesideCalls(t *testing.T) {
	for calls, want := range map[bool]int{false: initialWindow, true: politeFlight + turn} {
		over(t, link{crowding: true}, func(r *rig) {
			bulk, bulkServer := r.pair()
			caller, _ := r.pair()
			synctest.Wait()
			if calls {
				r.write(caller, []byte("x"))
			}
			var taken []byte
			r.together(func() { taken = r.fill(bulk, turn) })
			require.InDelta(r, want, len(taken), turn)
			require.Equal(r, calls, len(taken) < initialWindow)
			require.NoError(r, bulk.CloseWrite())
			r.requireRest(bulkServer, taken, nil)
		})
	}
}

func TestOffersWaitOnlySoLongForAReader(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		go func() { _, _ = server.Read(make([]byte, turn)) }() // and it never comes back
		synctest.Wait()
		c := r.carriers[0].peer
		c.stop(true)
		r.write(client, noise[:3*turn])

		c.mu.Lock()
		defer c.mu.Unlock()
		c.in.Lock()
		c.in.arrived = c.in.flushed
		c.in.Unlock()
		for range readerGrace {
			handler{server.trunk}.Offer()
			require.Equal(r, 2*turn, c.Buffered())
		}
		handler{server.trunk}.Offer()
		require.Zero(r, c.Buffered())
		require.Equal(r, 2*turn, server.unread.Len())
	})
}

func TestOpenNeedsATrunkAndAnAnswer(t *testing.T) {
	over(t, link{glancing: true}, func(r *rig) {
		s, begun := r.dialer.Open(r.Context(), 0)
		require.Nil(r, s)
		require.Nil(r, begun)

		r.pair()
		s, begun = r.dialer.Open(r.Context(), 0)
		require.Nil(r, begun)
		_, _ = r.adopt(s, nil)
		r.requireCarries(s, r.accept(), 100)

		ended, cancel := context.WithCancel(r.Context())
		cancel()
		s, begun = r.dialer.Open(ended, 0)
		require.Nil(r, s)
		begun.Abandon()
		require.Zero(r, r.backlog())
	})
}

func TestDialGoesOnWithWhatOpenHasBegun(t *testing.T) {
	over(t, link{}, func(r *rig) {
		first, _ := r.pair()
		request := r.request()
		_, request.Begun = r.dialer.Open(r.Context(), 0)
		require.NotNil(r, request.Begun)
		require.Zero(r, r.backlog(), "nothing is accepted before the claim")

		s, err := r.try(r.Context(), 0, request)
		require.NoError(r, err)
		require.Equal(r, first.id+1, s.id)
		request.Begun.Abandon()
		require.Equal(r, 1, r.backlog())
		r.requireCarries(s, r.accept(), 100)
	})
}

func TestListenerIsAlertOnlyForAWhile(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		subscribers := &r.carriers[0].peer.subscribers
		for range 2 {
			synctest.Wait()
			require.EqualValues(r, 1, subscribers.Load())
			time.Sleep(2 * alertTime)
			require.Zero(r, subscribers.Load())
			_, _ = client.Close(), server.Close()
		}
	})
}
