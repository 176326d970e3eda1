//go:build linux && amd64

package bridge

import (
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// holdings are what a process has, or what some work has left behind.
type holdings struct{ Descriptors, Mappings, CBytes int }

var libraryGoroutine = regexp.MustCompile(`created by github.com/rdmaconn/rdmaconn/(verbs|ibverbs|internal)`)

func held(t testing.TB) holdings {
	// A device's reader of events ends a little after Close.
	stacks := make([]byte, 1<<18)
	for limit := time.Now().Add(patience); libraryGoroutine.Match(stacks[:runtime.Stack(stacks, true)]); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(limit), "a goroutine is left:\n%s", stacks[:runtime.Stack(stacks, true)])
	}
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return holdings{len(descriptors), strings.Count(mappings(t), mappingName), heapInUse()}
}

func mappings(t testing.TB) string {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return string(maps)
}

// startThreads leaves the runtime with no need for more, since each takes some of C's memory.
var startThreads = sync.OnceFunc(func() {
	var started, ended sync.WaitGroup
	threads := 2*runtime.GOMAXPROCS(0) + 16
	started.Add(threads)
	for range threads {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	ended.Wait()
})

// leftBy fails the test if work leaves a goroutine, and returns what else it leaves.
func leftBy(t testing.TB, work func()) holdings {
	startThreads()
	before := held(t)
	work()
	after := held(t)
	return holdings{after.Descriptors - before.Descriptors, after.Mappings - before.Mappings, after.CBytes - before.CBytes}
}

// warmUp has the libraries allocate what they keep for good, and returns the steps of a rig.
func warmUp(t testing.TB, c *card) (opening, building []string) {
	k, r := newKernel(t, c), &rig{t: t}
	k.fault = func(step string) error {
		if r.device == nil {
			opening = append(opening, step)
		} else {
			building = append(building, step)
		}
		return nil
	}
	r.mustBuild(k, capacity)
	k.fault = nil
	require.NoError(t, r.close())
	reference()
	return opening, building
}

func TestClosingLeavesNothing(t *testing.T) {
	forEach(t, knownCards, func(t *testing.T, c *card) {
		warmUp(t, c)
		k, r := newKernel(t, c), &rig{t: t}
		assert.Zero(t, leftBy(t, func() {
			r.mustBuild(k, capacity)
			require.NoError(t, r.close())
		}))
		assert.Empty(t, r.adapter.objects)
	})
}

func TestLeaksAreSeen(t *testing.T) {
	warmUp(t, e810)
	var calloc func(count, size uintptr) uintptr
	purego.RegisterLibFunc(&calloc, purego.RTLD_DEFAULT, "calloc")
	left := leftBy(t, func() {
		pages, err := mapPages(1)
		require.NoError(t, err)
		queue, err := newEventQueue()
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = unmapPages(pages), unix.Close(int(queue)) })
		calloc(1, 1)
	})
	assert.Equal(t, 1, left.Descriptors)
	assert.Equal(t, 1, left.Mappings)
	assert.GreaterOrEqual(t, left.CBytes, leastAllocation)
}

// leastAllocation is malloc's. It may add up to half of that to a block.
const leastAllocation = 32
