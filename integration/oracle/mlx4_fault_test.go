//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A posting is what our back end has left after posting sends.
type posting struct {
	*outcome
	// before and after are the queue pair's rings.
	before, after []byte
}

// changedLine returns the first line of the rings that the post has changed and
// that is wanted.
func (p posting) changedLine(wanted func(line []byte) bool) (before, after []byte, found bool) {
	for offset := 0; offset+64 <= len(p.after); offset += 64 {
		before, after = p.before[offset:][:64], p.after[offset:][:64]
		if !slices.Equal(before, after) && wanted(after) {
			return before, after, true
		}
	}
	return nil, nil, false
}

func isStamped(line []byte) bool { return le.Uint32(line) == 0xffffffff }

// isWrite knows the first line of a write that has been posted by doorbell.
func isWrite(line []byte) bool { return le.Uint32(line)&^0x80 == 0x08000000 }

// Each fault is made once, well into a run that is otherwise sound. The
// comparison must stop at that very verb, and say what is wrong.
func TestComparisonCatches(t *testing.T) {
	for _, fault := range []struct {
		name, complaint string
		// spoil says whether it has found its chance.
		spoil func(posting) bool
	}{
		{"a wrong owner bit", "memory differs", func(p posting) bool {
			_, line, found := p.changedLine(isWrite)
			if found {
				line[0] ^= 0x80
			}
			return found
		}},
		{"a missed stamp", "memory differs", func(p posting) bool {
			before, line, found := p.changedLine(isStamped)
			if found {
				copy(line[:4], before)
			}
			return found
		}},
		{"a swapped byte order in a descriptor", "memory differs", func(p posting) bool {
			_, line, found := p.changedLine(isWrite)
			if found {
				slices.Reverse(line[16:24]) // the remote address
			}
			return found
		}},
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
		{"a burst in the wrong order", "stores differ", func(p posting) bool {
			slices.Reverse(p.Stores)
			return len(p.Stores) > 1
		}},
		{"a doorbell ahead of its descriptor", "AtDoorbell:true", func(p posting) bool {
			copy(p.AtDoorbells[0].memory, p.before)
			return true
		}},
	} {
		t.Run(fault.name, func(t *testing.T) {
			const soundVerbs = 300
			var verbs, spoiledAt int
			earlier := map[*region][]byte{}
			s := mlx4Subject(emulated.Config{})
			s.Tamper = func(seen *outcome, regions []*region) {
				verbs++
				for _, r := range regions {
					if r.Object != qpObject || r.Kind != ringRegion {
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
