package mlx5_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The last bytes of a CQE's fields.
const userIndex, sendOpcode, qpNumber, index, kind = 35, 56, 59, 61, 63

// The CQs of a loopback, in the order of their rings.
const sends, receives = 0, 1

// message is a send of two blocks.
func message(id verbs.RequestID) verbs.SendRequest {
	return verbs.SendRequest{ID: id, Op: verbs.OpSend, Inline: make([]byte, 64)}
}

// Each case spoils the second of three entries. The first has made such an entry
// the usual one, and the third shows that the queue goes on.
func TestBadCQEs(t *testing.T) {
	const notHere, noSuchRequest = "does not complete here", "no such request"
	for name, test := range map[string]struct {
		cq     int
		shared bool
		spoil  func(entry []byte)
		want   string
	}{
		"an unknown queue pair":      {sends, false, func(e []byte) { e[qpNumber] ^= 0x40 }, notHere},
		"another's user index":       {sends, false, func(e []byte) { e[userIndex]++ }, "user index"},
		"an unknown operation":       {sends, false, func(e []byte) { e[sendOpcode] = 0x25 }, "opcode is unknown"},
		"an unknown kind":            {sends, false, func(e []byte) { e[kind] = 0xc0 }, "opcode is unknown"},
		"a resize's marker":          {sends, false, func(e []byte) { e[kind] = 0x50 }, "opcode is unknown"},
		"a compressed entry":         {sends, false, func(e []byte) { e[kind] |= 0x0c }, "format"},
		"the middle of a WQE":        {sends, false, func(e []byte) { e[index]++ }, noSuchRequest},
		"a send that is over":        {sends, false, func(e []byte) { e[index] = 0 }, noSuchRequest},
		"a send that is to come":     {sends, false, func(e []byte) { e[index] = 6 }, noSuchRequest},
		"a receive among the sends":  {sends, false, func(e []byte) { e[kind] = 0x20 }, notHere},
		"a send among the receives":  {receives, false, func(e []byte) { e[kind] = 0xd0 }, notHere},
		"a message in the entry":     {receives, false, func(e []byte) { e[kind] |= 0x04 }, "format"},
		"a slot beyond the SRQ":      {receives, true, func(e []byte) { e[index-1] = 0xff }, noSuchRequest},
		"a slot that was not posted": {receives, true, func(e []byte) { e[index] = 5 }, noSuchRequest},
	} {
		t.Run(name, func(t *testing.T) {
			adapter := &familytest.Tap{Family: emulated.New()}
			p := familytest.NewLoopback(t, adapter, verbs.RC, test.shared)
			for id := range verbs.RequestID(3) {
				p.Offer(id, 64)
				require.NoError(t, failure(p.From.PostSend([]verbs.SendRequest{message(id)})))
			}
			test.spoil(adapter.CQRings[test.cq][64:128])

			cq, completions := []*verbs.CQ{p.Sends, p.Receives}[test.cq], make([]verbs.Completion, 8)
			count, err := cq.Poll(completions)
			require.ErrorIs(t, err, driver.ErrBadCompletion)
			require.ErrorContains(t, err, test.want)
			assert.Equal(t, 1, count)
			assert.Len(t, p.Drain(cq), 1)
		})
	}
}

func TestAReceiveThatWasNotPosted(t *testing.T) {
	adapter := &familytest.Tap{Family: emulated.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	p.Deliver(1, 0)
	ring := adapter.CQRings[receives]
	copy(ring[64:128], ring)
	count, err := p.Receives.Poll(make([]verbs.Completion, 8))
	assert.Equal(t, 1, count)
	assert.ErrorIs(t, err, driver.ErrBadCompletion)
}

func TestEntriesOfAClosedQueuePairAreRefused(t *testing.T) {
	adapter := &familytest.Tap{Family: emulated.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	p.Deliver(1, 0)
	require.NoError(t, p.From.Close())
	ring := adapter.CQRings[sends]
	copy(ring[64:128], ring)
	_, err := p.Sends.Poll(make([]verbs.Completion, 8))
	assert.ErrorContains(t, err, "does not complete here")
}

func TestAResizeWithNoMarker(t *testing.T) {
	adapter := &familytest.Tap{Family: emulated.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	p.Deliver(1, 0)
	adapter.CQRings[receives][kind] = 0xf0 // nothing from here on looks written
	assert.ErrorIs(t, p.Receives.Resize(100), driver.ErrBadCompletion)
}

// Whatever the rings hold, no request completes twice or without being posted, and
// they can be cleaned.
func TestRandomlySpoiledCQEs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var taken, refused int
	for round := range 300 {
		t.Run("", func(t *testing.T) {
			adapter := &familytest.Tap{Family: emulated.Config{CQEVersion0: round%2 == 0}}
			p := familytest.NewLoopback(t, adapter, verbs.RC, round%3 == 0)
			for id := range verbs.RequestID(4) {
				p.Offer(id+1, 64)
				require.NoError(t, failure(p.From.PostSend([]verbs.SendRequest{message(id + 1)})))
			}
			for i, cq := range []*verbs.CQ{p.Sends, p.Receives} {
				ring := adapter.CQRings[i]
				for range 6 {
					entry := ring[64*random.IntN(8):][:64]
					if random.IntN(2) == 0 {
						copy(entry, ring[64*random.IntN(4):])
					}
					entry[sendOpcode+random.IntN(8)] ^= byte(random.Uint32() >> random.IntN(32))
				}
				seen := map[verbs.RequestID]bool{}
				for range random.IntN(9) {
					var one [1]verbs.Completion
					count, err := cq.Poll(one[:])
					if err != nil {
						require.ErrorIs(t, err, driver.ErrBadCompletion)
						refused++
					} else if id := one[0].ID; count == 1 {
						require.True(t, 1 <= id && id <= 4 && !seen[id], "request %d", id)
						seen[id] = true
						taken++
					}
				}
			}
		})
	}
	assert.Greater(t, min(taken, refused), 100)
}
