package qpstream

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A carrier is an end that keeps its bytes, and the layer above it. The stream's lock guards it.
type carrier struct {
	*end
	raw       Raw
	sent, got []byte
	stalls    int
	ended     bool
}

func (c *carrier) Ready() {
	for c.raw.Buffered() > 0 {
		bytes := c.raw.Peek()
		c.got = append(c.got, bytes...)
		c.raw.Consume(len(bytes))
	}
}

func (c *carrier) Stalled()    { c.stalls++ }
func (c *carrier) Ended(error) { c.ended = true }

func (c *carrier) locked(do func()) {
	c.Lock()
	defer c.Unlock()
	do()
}

func (n *network) connectCarriers() (a, b *carrier) {
	a, b = new(carrier), new(carrier)
	a.end, b.end = n.open()
	b.Meet(a.Hello())
	a.Meet(b.Hello())
	for _, c := range []*carrier{a, b} {
		c.raw = c.StartRaw(-1, true)
		c.locked(func() { c.raw.Attach(c) })
		n.t.Cleanup(func() {
			c.locked(c.raw.Close)
			linger()
		})
	}
	time.Sleep(time.Second)
	return a, b
}

// send writes what there is room for.
func (c *carrier) send(data []byte) (n int) {
	c.locked(func() {
		n = min(len(data), c.raw.Room(len(data)))
		c.raw.Write(nil, data[:n])
		c.sent = append(c.sent, data[:n]...)
		c.raw.Flush(true)
	})
	return n
}

// deafen has the device go on, and the library hear nothing.
func (c *carrier) deafen() (hear func()) {
	var missed []verbs.Completion
	c.slot.Attach(notingHandler{&missed})
	return func() {
		c.slot.Attach(handler{c.Stream})
		handler{c.Stream}.Complete(missed)
		settle()
	}
}

type notingHandler struct{ noted *[]verbs.Completion }

func (h notingHandler) Complete(completions []verbs.Completion) {
	*h.noted = append(*h.noted, completions...)
}
func (notingHandler) Fail(error) {}

func (c *carrier) requireKeepsWhatIsMissing(peer *carrier) {
	c.t.Helper()
	var taken position
	var kept []byte
	c.locked(func() {
		taken = c.raw.Taken()
		kept = c.raw.AppendKept(nil, taken)
	})
	peer.locked(func() { require.LessOrEqual(c.t, int(taken), len(peer.got)) })
	require.True(c.t, bytes.Equal(c.sent[taken:], kept), "wrong bytes are kept from %d", taken)
}

func (e *end) asksPosted() int {
	e.wire.Lock()
	defer e.wire.Unlock()
	posted := e.posted
	e.posted = nil
	return len(slices.DeleteFunc(posted, func(r verbs.SendRequest) bool { return rsocket.Message(r.Immediate).Op() != rsocket.OpDataAsk }))
}

func TestCompletionsDoNotFreeKeptBytes(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.scarce = true
		a, b := n.connectCarriers()
		hear := b.deafen()
		require.Equal(t, baseRing, a.send(noise(2*baseRing)))
		time.Sleep(time.Minute)
		a.locked(func() {
			require.EqualValues(t, baseRing, a.raw.Confirmed())
			require.Zero(t, a.raw.Room(0))
			require.Zero(t, a.stalls, "the peer's device answers")
		})
		a.requireKeepsWhatIsMissing(b)
		hear()
		a.locked(func() { require.Equal(t, baseRing, a.raw.Room(0)) })
	})
}

func TestKeptBytesOutliveRingsAndTheQP(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectCarriers()
		random, data, rings := rand.New(rand.NewPCG(1, 2)), noise(1<<18), []int{}
		for range 150 {
			hear := b.deafen()
			a.send(data[:randomSize(random)])
			if random.IntN(16) == 0 {
				a.reclaim()
			}
			settle()
			a.requireKeepsWhatIsMissing(b)
			hear()
			a.requireKeepsWhatIsMissing(b)
			a.locked(func() { rings = append(rings, a.raw.Capacity()) })
		}
		require.Greater(t, len(slices.Compact(rings)), 4, "the ring should have grown and shrunk")
		b.locked(func() { require.True(t, bytes.Equal(a.sent, b.got)) })

		b.deafen()
		require.NotZero(t, a.send(data))
		a.fail(errors.New("the device is gone"))
		settle()
		a.locked(func() { require.True(t, a.ended) })
		a.requireKeepsWhatIsMissing(b)
	})
}

func TestTakenFollowsCreditsThatWrap(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectCarriers()
		for i := range 1<<16 + 100 {
			require.Equal(t, 1, a.send([]byte{byte(i)}))
			b.raw.Poll()
			if a.raw.Poll(); i%1000 == 0 || i > 1<<16-100 {
				a.requireKeepsWhatIsMissing(b)
				a.locked(func() { require.Less(t, i-int(a.raw.Taken()), queueDepth) })
				a.asksPosted() // which forgets the requests
			}
		}
	})
}

func TestPlacedBytesAreAskedAfter(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.scarce = true
		a, b := n.connectCarriers()
		data, buffer := noise(3*baseRing), NewMappable(3*baseRing)
		region, err := b.raw.Register(buffer)
		require.NoError(t, err)
		for at := 0; at < len(data); at += baseRing / 2 { // no message follows them, and some wrap
			a.locked(func() {
				require.True(t, a.raw.Place([]byte("header"), data[at:][:baseRing/2], region.Remote(at)))
				a.raw.Flush(false)
			})
			settle()
		}
		require.Equal(t, data, buffer)
		b.locked(func() { require.Empty(t, b.got) })
	})
}

func TestPlaceThatFindsTheQueueFullHasACompletionToWaitFor(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.sizes[0].SendDepth = minDepth
		a, b := n.connectCarriers()
		region, err := b.raw.Register(NewMappable(1))
		require.NoError(t, err)
		for range 4 * minDepth {
			a.locked(func() {
				if !a.raw.Place(nil, []byte{1}, region.Remote(0)) {
					require.True(t, a.out.queue.signalPending())
				}
			})
			a.raw.Poll()
		}
	})
}

func TestOnlyOneAskIsOutstandingForAFewBytes(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectCarriers()
		hear := b.deafen()
		for range 10 {
			a.send([]byte("x"))
			a.locked(func() { a.raw.AskTaken(position(len(a.sent))) })
		}
		require.Equal(t, 1, a.asksPosted())
		hear()
		a.locked(func() { require.EqualValues(t, 10, a.raw.Taken()) })
	})
}

func TestWatchdogTellsOfAStallUntilItEnds(t *testing.T) {
	for name, earlier := range map[string]int{"at the first request": 0, "at an unsignalled one": 1} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, n *network) {
				a, _ := n.connectCarriers()
				a.send(make([]byte, earlier))
				settle()
				a.setStalled(true)
				a.send([]byte("x"))
				time.Sleep(2 * watchdogTick)
				a.locked(func() { require.Zero(t, a.stalls) })
				time.Sleep(4*watchdogTick + watchdogTick/2) // between two ticks
				a.locked(func() {
					require.Greater(t, a.stalls, 1)
					require.True(t, a.raw.Stalled())
					a.stalls = 0
				})
				a.setStalled(false)
				settle()
				a.locked(func() { require.False(t, a.raw.Stalled()) })
				time.Sleep(time.Minute)
				a.locked(func() { require.Zero(t, a.stalls) })
			})
		})
	}
}

func TestWatchdogPostsNothingOnABusyQPAndSleepsOnAnIdleOne(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connectCarriers()
		probes := func() int {
			a.wire.Lock()
			defer a.wire.Unlock()
			return len(slices.DeleteFunc(slices.Clone(a.posted), func(r verbs.SendRequest) bool { return r.Op != verbs.OpWrite }))
		}
		for range 100 {
			a.send([]byte("x"))
			time.Sleep(watchdogTick / 3)
		}
		require.Zero(t, probes())
		time.Sleep(time.Minute)
		require.LessOrEqual(t, probes(), 1)
		a.locked(func() {
			require.True(t, a.watchdog.asleep)
			require.Zero(t, a.stalls)
		})
	})
}
