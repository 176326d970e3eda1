//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A posting is what our back end has left after posting sends.
type posting struct {
	*outcome
	// before and after are the memory that holds the send queue.
	before, after []byte
}

// A fault is a mistake that a back end might make in a post.
type fault struct {
	name, complaint string
	// spoil says whether it has found its chance.
	spoil func(posting) bool
}

// doorbellFaults can be made in any family.
var doorbellFaults = []fault{
	{"a swapped byte order in a doorbell", "stores differ", func(p posting) bool {
		doorbell := &p.Stores[0]
		slices.Reverse(uverbs.Bytes(&doorbell.Value)[:doorbell.Width])
		return true
	}},
	{"a wrong doorbell offset", "stores differ", func(p posting) bool {
		p.Stores[0].Offset += 4
		return true
	}},
	{"a wrong doorbell width", "stores differ", func(p posting) bool {
		p.Stores[0].Width ^= 4 | 8
		return true
	}},
	{"a doorbell ahead of its descriptor", "AtDoorbell:true", func(p posting) bool {
		copy(p.AtDoorbells[0].memory, p.before)
		return true
	}},
}

var burstFault = fault{"a burst in the wrong order", "stores differ", func(p posting) bool {
	slices.Reverse(p.Stores)
	return len(p.Stores) > 1
}}

// catches makes each fault once, well into a run that is otherwise sound. The
// comparison must stop at that very verb, and say what is wrong.
func catches(t *testing.T, s subject, faults []fault) {
	if !s.NeverBursts {
		faults = append(faults, burstFault)
	}
	for _, fault := range append(faults, doorbellFaults...) {
		t.Run(fault.name, func(t *testing.T) {
			const soundVerbs = 300
			var verbs, spoiledAt int
			earlier := map[*region][]byte{}
			s.Tamper = func(seen *outcome, regions []*region) {
				verbs++
				for _, r := range regions {
					if r.Object != qpObject || r.Kind != ringRegion || r.Index != 0 {
						continue
					}
					posted := seen.Verb == verbPostSend && seen.Err == nil && seen.AtDoorbells[0].owner == r.owner
					if posted && verbs > soundVerbs && spoiledAt == 0 && fault.spoil(posting{seen, earlier[r], r.memory}) {
						spoiledAt = verbs
					}
					earlier[r] = append(earlier[r][:0], r.memory...)
				}
			}
			_, err := runScript(t, s, 1, 10*soundVerbs)
			require.ErrorContains(t, err, fault.complaint)
			require.Equal(t, spoiledAt, verbs, "the comparison did not stop at the fault: %v", err)
			t.Log(err)
		})
	}
}

// differencesAreReal requires the comparison to fail without any one of the listed
// differences: an excuse that is not needed could only hide a fault. Steering
// comes before them, and brings about what chance would not.
func differencesAreReal(t *testing.T, s subject, steering ...difference) {
	listed := s.Differences
	for i, d := range listed {
		s.Differences = slices.Concat(steering, listed[:i], listed[i+1:])
		_, err := runScript(t, s, 1, 12_500)
		require.Error(t, err, d.Reason)
	}
}
