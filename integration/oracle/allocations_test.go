//go:build linux && amd64

package oracle

import (
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// ownAllocations counts those that have work on their stack. testing.AllocsPerRun
// adds every other goroutine's, such as a device's event reader's and the runtime's.
func ownAllocations(work func()) int64 {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	before := markedAllocations()
	marked(work)
	return markedAllocations() - before
}

// marked is the frame to look for in the profile.
func marked(work func()) { work() }

func markedAllocations() (count int64) {
	runtime.GC() // which brings the profile up to date
	var records []runtime.MemProfileRecord
	size, fits := runtime.MemProfile(nil, true)
	for !fits {
		records = make([]runtime.MemProfileRecord, 2*size)
		size, fits = runtime.MemProfile(records, true)
	}
	for _, record := range records[:size] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.HasSuffix(frame.Function, "/oracle.marked") {
				count += record.AllocObjects
			}
		}
	}
	return count
}

func TestOnlyOwnAllocationsAreCounted(t *testing.T) {
	var kept atomic.Pointer[byte]
	allocate := func() { kept.Store(new(byte)) }
	assert.EqualValues(t, 1, ownAllocations(allocate))

	var begun, ended atomic.Bool
	await := func(flag *atomic.Bool) {
		for !flag.Load() { // parking could allocate
			runtime.Gosched()
		}
	}
	go func() {
		await(&begun)
		allocate()
		ended.Store(true)
	}()
	assert.Zero(t, ownAllocations(func() {
		begun.Store(true)
		await(&ended)
	}))
}
