//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
)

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

func TestComparisonCatchesInMLX4(t *testing.T) {
	catches(t, mlx4Subject(emulated.Config{}), []fault{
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
	})
}
