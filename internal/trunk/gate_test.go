package trunk

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A testGate serves either end, and lets all through unless it is told otherwise.
type testGate struct {
	prove, pass func(context.Context) error
	shut        atomic.Bool

	send func([]byte)
	// The carrier's lock guards these.
	notes  [][]byte
	closed bool
}

const badNote = 0xff

func (g *testGate) Bind(send func([]byte)) { g.send = send }
func (g *testGate) Close()                 { g.closed = true }
func (g *testGate) Admits(bool) bool       { return !g.shut.Load() }

func (g *testGate) Receive(note []byte) error {
	if note[0] == badNote {
		return violation("it sent a bad note")
	}
	g.notes = append(g.notes, slices.Clone(note))
	return nil
}

func (g *testGate) Prove(ctx context.Context) error { return callIfSet(ctx, g.prove) }
func (g *testGate) Pass(ctx context.Context) error  { return callIfSet(ctx, g.pass) }

func callIfSet(ctx context.Context, call func(context.Context) error) error {
	if call == nil {
		return nil
	}
	return call(ctx)
}

// provingRequest has the proof of each trunk that it makes end with the error, after a second.
func (r *rig) provingRequest(outcome error) Request {
	request := r.request()
	request.Connect = func(ctx context.Context) (Carrier, error) {
		c, err := r.connect(ctx)
		c.(*testCarrier).gate.prove = func(ctx context.Context) error {
			select {
			case <-time.After(time.Second):
				return outcome
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return c, err
	}
	return request
}

var errUnproven = errors.New("the proof has failed")

func TestNotesArriveWholeAndInOrder(t *testing.T) {
	over(t, link{gated: true, capacity: 16 << 10, piece: 7}, func(r *rig) {
		client, server := r.pair()
		c := r.carriers[0]
		c.peer.stop(true)
		written := r.fill(client, 1) // so the notes must wait
		var want [][]byte
		for size := 1; size <= maxNote; size++ {
			note := append([]byte{0}, noise[size:][:size-1]...)
			want = append(want, slices.Clone(note))
			c.gate.send(note)
			clear(note)
		}
		c.peer.stop(false)
		synctest.Wait()
		require.Equal(r, want, c.peer.gate.notes)
		require.NoError(r, client.Close())
		r.requireRest(server, written, nil)
	})
}

func TestBadNoteEndsOnlyItsTrunk(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		client, server := r.pair()
		p := r.rawDialler()
		p.sendBytes(append(encode(frame{frameNote, 1, 0})[:HeaderSize], badNote))
		r.requireBroken(p, "bad note")
		require.True(r, p.peer.gate.closed)
		r.requireCarries(client, server, 10)
	})
}

func TestShutGateAdmitsNoStream(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		p := r.rawDialler()
		p.peer.gate.shut.Store(true)
		p.send(frame{frameOpen, 0, 1})
		require.Equal(r, []frame{{frameRefuse, int(refusedRetired), 1}}, p.frames(r.T))
		p.send(frame{frameConfirm, 0, 1})
		r.requireBroken(p, "confirm out of turn")
		require.Zero(r, r.backlog())
	})
}

func TestDialMovesOnFromAGateAndOpenStreamsStay(t *testing.T) {
	for name, shut := range map[string]func(*testCarrier){
		"dialler's":  func(c *testCarrier) { c.gate.pass = func(context.Context) error { return errUnproven } },
		"listener's": func(c *testCarrier) { c.peer.gate.shut.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			over(t, link{gated: true}, func(r *rig) {
				client, server := r.pair()
				shut(r.carriers[0])
				next, _ := r.pair()
				require.Same(r, r.carriers[1], next.Carrier())
				r.requireCarries(client, server, 10)
				require.NoError(r, client.Close())
				synctest.Wait()
				require.True(r, r.carriers[0].isReleased(), "it was retired")
			})
		})
	}
}

func TestDialThatLeavesAGateDoesNotRetireTheTrunk(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		r.pair()
		gate := r.carriers[0].gate
		gate.pass = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		require.ErrorIs(r, r.begin(ctx, 0, r.request()).result(), context.DeadlineExceeded)
		gate.pass = nil
		r.pair()
		require.Len(r, r.carriers, 1)
	})
}

func TestNoStreamOpensBeforeTheProof(t *testing.T) {
	for _, dedicated := range []bool{false, true} {
		over(t, link{gated: true}, func(r *rig) {
			request := r.provingRequest(errUnproven)
			request.Dedicated = dedicated
			var dials []*dialling
			for range 10 {
				dials = append(dials, r.begin(r.Context(), 0, request))
			}
			for _, d := range dials {
				require.ErrorIs(r, d.result(), errUnproven)
			}
			require.Zero(r, r.backlog())
			require.Len(r, r.carriers, map[bool]int{false: 2, true: 10}[dedicated], "those that joined try once more, together")
			for _, c := range r.carriers {
				require.True(r, c.isReleased() && c.gate.closed)
			}
		})
	}
}

func TestProofOutlastsTheDialThatBeganIt(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		first, second := r.begin(ctx, 0, r.provingRequest(nil)), r.begin(r.Context(), 0, r.request())
		cancel()
		require.ErrorIs(r, first.result(), context.Canceled)
		require.NoError(r, second.result())
		require.Len(r, r.carriers, 1)
		require.Equal(r, 1, r.backlog())
	})
}

func TestDialDoesNotInheritAnotherDialsCancellation(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		request := r.provingRequest(context.Canceled) // as from the Claim of a dial that has left
		var dials []*dialling
		for range 5 {
			dials = append(dials, r.begin(r.Context(), 0, request))
		}
		for _, d := range dials {
			require.ErrorIs(r, d.result(), context.Canceled)
		}
		require.Len(r, r.carriers, len(dials), "each has failed in a proof of its own")
	})
}

func TestProofThatNobodyWaitsForIsGivenUp(t *testing.T) {
	over(t, link{gated: true}, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(r, r.begin(ctx, 0, r.provingRequest(nil)).result(), context.DeadlineExceeded)
		synctest.Wait()
		require.True(r, r.carriers[0].isReleased())
	})
}
