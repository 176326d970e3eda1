//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/qlnxr"
)

// inlineSend returns the header and the first data of an inline descriptor, if
// the post has started with one that does not wrap.
func (p posting) inlineSend() (header, data []byte, found bool) {
	const element, inlineFlag = 16, 0x10
	for offset := 0; offset+3*element <= len(p.after); offset += element {
		if wqe := p.after[offset:]; !slices.Equal(p.before[offset:][:element], wqe[:element]) {
			return wqe[:element], wqe[2*element:][:element], offset > 0 && wqe[13]&inlineFlag != 0
		}
	}
	return nil, nil, false
}

// These rings have no owner bits or stamps. The previous descriptor's size is what
// a driver might forget instead, and the toggle bit is tested below.
func TestComparisonCatchesInQLNXR(t *testing.T) {
	catches(t, qlnxrSubject(qlnxr.Options{DPM: true, EDPM: true}, false, narrowedKernel{}), []fault{
		{"a missed previous size", "memory differs", func(p posting) bool {
			header, _, found := p.inlineSend()
			if found {
				header[15] = 0
			}
			return found
		}},
		{"inline bytes left in their order", "memory differs", func(p posting) bool {
			_, data, found := p.inlineSend()
			if found {
				slices.Reverse(data[:8])
			}
			return found
		}},
		{"a missed recovery copy", "mapped page", func(p posting) bool {
			rung := len(p.Stores) == 1
			if rung {
				clear(p.Regions[slices.IndexFunc(p.Regions, func(r *region) bool { return r.Kind == mappedRegion })].memory)
			}
			return rung
		}},
	})
}

// stuckToggle is an adapter whose toggle bit does not flip after the first lap.
type stuckToggle struct{ emulator.Family }

func (f stuckToggle) Open(private uverbs.Private) (emulator.Context, error) {
	context, err := f.Family.Open(private)
	return stuckContext{context}, err
}

type stuckContext struct{ emulator.Context }

func (x stuckContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	inner, err := x.Context.CreateCQ(spec, private)
	regions := spec.Memory.(*object).kernel.regions
	return stuckCQ{inner, regions[len(regions)-1].memory}, err
}

type stuckCQ struct {
	emulator.CQ
	ring []byte
}

func (c stuckCQ) Write(completion emulator.Completion) bool {
	written := c.CQ.Write(completion)
	c.ring[30] |= 1 // of the first entry, with which each lap starts
	return written
}

func TestComparisonCatchesAWrongToggleBitInQLNXR(t *testing.T) {
	s := qlnxrSubject(qlnxr.Options{}, false, narrowedKernel{})
	s.Endures = true
	sound := s.NewFamily
	s.NewFamily = func() emulator.Family { return stuckToggle{sound()} }
	covered, err := runScript(t, s, 1, 3000)
	assert.Regexp(t, "both sides missed|both full and empty", err)
	assert.Positive(t, covered.CQLaps, "the first lap is sound")
}
