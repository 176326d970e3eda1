//go:build linux && amd64

package oracle

import (
	"math/bits"
	"slices"
	"testing"
)

// inWrite spoils the first block of an RDMA write that has just been posted.
func inWrite(spoil func(block []byte)) func(posting) bool {
	return func(p posting) bool {
		const write, firstQP = 0x08, firstHandle >> 8
		_, block, found := p.changedLine(func(block []byte) bool {
			return block[0] == 0 && block[3] == write && block[4] == 0 && block[5] >= firstQP
		})
		if found {
			spoil(block)
		}
		return found
	}
}

func TestComparisonCatchesInMLX5(t *testing.T) {
	catches(t, mlx5Subject(mlx5Host{}), []fault{
		{"a wrong index", "memory differs", inWrite(func(block []byte) { block[2]++ })},
		{"a wrong size", "memory differs", inWrite(func(block []byte) { block[7]++ })},
		{"a swapped byte order in a descriptor", "memory differs", inWrite(func(block []byte) { slices.Reverse(block[16:24]) })},
		{"a descriptor that does not wrap", "memory differs", func(p posting) bool {
			// The two rings are powers of two, and the send ring is the last. This
			// waits for a queue pair in which it is the larger.
			size := 1 << (bits.Len(uint(len(p.after))) - 1)
			before, after := p.before[len(p.after)-size:], p.after[len(p.after)-size:]
			wrapped := !slices.Equal(before[size-64:], after[size-64:]) && !slices.Equal(before[:64], after[:64])
			if wrapped {
				copy(after[:64], before)
			}
			return wrapped
		}},
		{"a record that lags", "memory differs", func(p posting) bool {
			const blocksPosted = 7
			p.Regions[1].memory[blocksPosted]--
			return true
		}},
		{"a doorbell ahead of its record", "AtDoorbell:true", func(p posting) bool {
			const blocksPosted = 7
			p.AtDoorbells[1].memory[blocksPosted]--
			return true
		}},
		{"the wrong BlueFlame buffer", "stores differ", func(p posting) bool {
			for i := range p.Stores {
				p.Stores[i].Offset ^= 256
			}
			return true
		}},
	})
}
