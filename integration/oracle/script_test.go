//go:build linux && amd64

package oracle

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An offer is what a script may ask of a subject.
type offer struct {
	QPTypes []uverbs.QPType
	// Ops are those of an RC queue pair. The other types get their share of them.
	Ops []driver.SendOp
	// MaxSegments and MaxInline bound what a queue asks for, and the former also
	// a request, whatever was granted.
	MaxSegments, MaxInline int
	// MaxRate is the highest static rate of a path. Zero means 10.
	MaxRate int
	// KeyBits is the width of a local key. Zero means 32.
	KeyBits int
	// SendErrors and RecvErrors are the statuses that the adapter can report.
	SendErrors, RecvErrors []driver.Status

	SRQs, XRCSRQs, Timestamps, Resizes bool
	// Resets says that a queue pair can go back to the reset state and be reused.
	Resets bool
	// Cleans says that ending a queue pair takes its entries out of its CQs.
	// Otherwise the script polls them first.
	Cleans bool
	// FlushesUnreported says that a flush covers all sends since the last CQE, even
	// unsignalled ones that had succeeded.
	FlushesUnreported bool
	// These let the script post more requests than a queue holds.
	OverfillsSends, OverfillsReceives bool
	// Opaque says that the adapter only counts descriptors, and parses none.
	Opaque bool
	// Endures gives all the work to one queue pair, which is never replaced, so
	// that its 16-bit counters wrap.
	Endures bool
	// LongChains has deep queues, and posts more at once than a byte can count.
	LongChains bool
}

// longChain is MAX_CHAIN of testdata/verbs.c.
const longChain = 600

// A script makes random verbs, and plays the adapter between them.
type script struct {
	*comparison
	random *rand.Rand
	tally  tally

	cqs  []*cq
	srqs []*srq
	qps  []*qp
	ahs  [][2]driver.AH
	// frames are random bytes that both processes can read.
	frames []byte
}

// A tally says how much ground a script has covered.
type tally struct {
	Verbs map[verb]int
	// Laps are the most traffic through one queue of each kind, in multiples of its depth.
	SendLaps, RecvLaps, SRQLaps, CQLaps int
	// MostSends and MostReceives went through one queue pair.
	MostSends, MostReceives int
	Bursts, Refusals        int
	Failures, Cleaned       int
	// Moved counts completions that were in a CQ when its ring was replaced.
	Moved int
}

// compare runs at least so many verbs and requires that the two sides agree.
func compare(t *testing.T, s subject, seed uint64, verbs int) tally {
	covered, err := runScript(t, s, seed, verbs)
	require.NoError(t, err, "seed %d", seed)
	t.Logf("%+v", covered)
	assert.Greater(t, min(covered.SendLaps, covered.RecvLaps, covered.CQLaps), 2, "too few laps")
	return covered
}

func runScript(t testing.TB, s subject, seed uint64, verbs int) (tally, error) {
	r := &script{comparison: newComparison(t, &s), random: rand.New(rand.NewPCG(seed, 0))}
	err := catch(func() {
		r.open(t)
		r.furnish()
		for r.verbs < verbs {
			r.step()
		}
		for _, c := range r.cqs {
			r.drain(c)
		}
	})
	r.tally.Verbs = r.counts
	return r.tally, err
}

func (r *script) furnish() {
	cqs, qps := 3, 6
	if r.Endures {
		cqs, qps = 1, 1
	}
	for i := range cqs {
		r.cqs = append(r.cqs, r.createCQ(r.Timestamps && i == 2))
	}
	if r.SRQs && !r.Endures {
		r.srqs = append(r.srqs, r.createSRQ(nil), r.createSRQ(nil))
	}
	if r.XRCSRQs && !r.Endures {
		r.srqs = append(r.srqs, r.createSRQ(pick(r, r.cqs)))
	}
	for i := range qps {
		r.qps = append(r.qps, r.createQP(r.QPTypes[i%len(r.QPTypes)]))
	}
}

func (r *script) step() {
	q, c := pick(r, r.qps), pick(r, r.cqs)
	switch n := r.random.IntN(1000); {
	case q.failed:
		if n < 300 {
			r.renew(q)
		}
	case n < 280:
		r.postSends(q)
	case n < 430:
		r.postReceives(q.receives)
	case n < 570:
		r.completeSends(q)
	case n < 680:
		r.completeReceives(q)
	case n < 880:
		r.poll(c)
	case n < 910:
		r.arm(c)
	case n < 940:
		r.readEvent(c)
	case n < 945:
		r.resize(c)
	case r.Endures:
	case n < 990:
		r.useXRC()
	case q == r.qps[0]: // one queue pair lives through the whole run
	case n < 996:
		r.fail(q)
	default:
		r.renew(q)
	}
}

func pick[T any](r *script, from []T) T { return from[r.random.IntN(len(from))] }

func (r *script) oneIn(n int) bool { return r.random.IntN(n) == 0 }

// between includes both ends.
func (r *script) between(low, high int) int { return low + r.random.IntN(high-low+1) }

// chainLength favours lone requests, which have fast paths of their own.
func (r *script) chainLength() int {
	switch {
	case r.Endures && !r.oneIn(4):
		return r.between(16, 48)
	case r.LongChains && r.oneIn(2):
		return pick(r, []int{255, 256, 257, r.between(200, longChain)})
	case r.oneIn(2):
		return 1
	}
	return r.between(2, 8)
}
