package mmio

import (
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

const pageSize = 4096

// pattern has no zero, and no two words alike.
func pattern(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(1 + i%251)
	}
	return data
}

// forms are all the ways to store. Each takes its value from bytes of its size.
var forms = map[string]struct {
	size  int
	store func(p *Page, offset int, data []byte)
}{
	"Store32":         {4, func(p *Page, at int, data []byte) { p.Store32(at, binary.NativeEndian.Uint32(data)) }},
	"Store64":         {8, func(p *Page, at int, data []byte) { p.Store64(at, binary.NativeEndian.Uint64(data)) }},
	"StoreCombined32": {4, func(p *Page, at int, data []byte) { p.StoreCombined32(at, binary.NativeEndian.Uint32(data)) }},
	"StoreCombined64": {8, func(p *Page, at int, data []byte) { p.StoreCombined64(at, binary.NativeEndian.Uint64(data)) }},
	"Burst":           {3 * LineSize, (*Page).Burst},
	"BurstWords":      {LineSize + WordSize, (*Page).BurstWords},
}

func TestHookFollowsEachStoreOnce(t *testing.T) {
	const offset = 2 * LineSize
	for name, form := range forms {
		memory, data := make([]byte, pageSize), pattern(form.size)
		want := slices.Concat(make([]byte, offset), data, make([]byte, pageSize-offset-form.size))
		var reports [][]byte
		form.store(NewPage(memory, func(at int, stored []byte) {
			assert.Equal(t, offset, at, name)
			assert.Equal(t, want, memory, name)
			reports = append(reports, stored)
		}), offset, data)

		clear(data)
		clear(memory)
		assert.Equal(t, [][]byte{pattern(form.size)}, reports, "%s: the hook's bytes are its own", name)
	}
}

func TestStoreOutsideThePagePanicsAndChangesNothing(t *testing.T) {
	for name, form := range forms {
		beyond := make([]byte, 2*pageSize)
		page := NewPage(beyond[:pageSize], nil)
		for _, offset := range []int{-LineSize, pageSize, roundDown(pageSize-form.size+LineSize, min(form.size, LineSize))} {
			assert.Panics(t, func() { form.store(page, offset, pattern(form.size)) }, "%s at %d", name, offset)
		}
		assert.Equal(t, make([]byte, 2*pageSize), beyond, name)
	}
}

func roundDown(n, multiple int) int { return n - n%multiple }

func TestBurstOfPartsPanics(t *testing.T) {
	page := NewPage(make([]byte, pageSize), nil)
	for _, burst := range []func(int, []byte){page.Burst, page.BurstWords} {
		assert.Panics(t, func() { burst(0, nil) })
		assert.Panics(t, func() { burst(0, pattern(LineSize+4)) })
		assert.Panics(t, func() { burst(WordSize, pattern(LineSize)) })
	}
	assert.Panics(t, func() { page.Burst(0, pattern(LineSize+WordSize)) })
}

func TestHolds(t *testing.T) {
	page := NewPage(make([]byte, pageSize), nil)
	assert.True(t, page.Holds(0, 4))
	assert.True(t, page.Holds(pageSize-8, 8))
	for _, outside := range [][2]int{{-4, 4}, {pageSize, 4}, {4, 8}, {0, 0}, {0, 2 * pageSize}, {math.MaxInt - 7, 8}} {
		assert.False(t, page.Holds(outside[0], outside[1]), "offset and size %v", outside)
	}
}

func TestStoresDoNotAllocate(t *testing.T) {
	page := NewPage(make([]byte, pageSize), nil)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var onTheStack [LineSize]byte
		page.Store32(0, 1)
		page.Store64(0, 1)
		page.StoreCombined32(0, 1)
		page.StoreCombined64(0, 1)
		page.Burst(0, onTheStack[:])
		page.BurstWords(0, onTheStack[:])
	}))
}

// Queue pairs share one doorbell.
func TestHookSeesEachOfConcurrentStores(t *testing.T) {
	const writers, stores = 4, 1000
	var seen [writers]int // each writer has its own element
	page := NewPage(make([]byte, pageSize), func(_ int, stored []byte) { seen[binary.NativeEndian.Uint32(stored)]++ })
	var group sync.WaitGroup
	for writer := range uint32(writers) {
		group.Go(func() {
			for range stores {
				page.Store32(0, writer)
			}
		})
	}
	group.Wait()
	assert.Equal(t, [writers]int{stores, stores, stores, stores}, seen)
}

// Under the race detector, this fails unless it can see the order.
func TestPublishHandsOverAnEntry(t *testing.T) {
	const laps = 1000
	var entry, owner, consumed uint32
	await := func(word *uint32, value uint32) {
		for Load32(word) != value {
			runtime.Gosched()
		}
		FromDevice()
	}
	go func() {
		for lap := uint32(1); lap <= laps; lap++ {
			await(&consumed, lap-1)
			entry = lap
			Publish32(&owner, lap)
		}
	}()
	for lap := uint32(1); lap <= laps; lap++ {
		await(&owner, lap)
		assert.Equal(t, lap, entry)
		Publish32(&consumed, lap)
	}
}

func TestPublish64StoresTheWholeWord(t *testing.T) {
	records := make([]uint64, 3)
	Publish64(&records[1], 0x8877665544332211)
	assert.Equal(t, []uint64{0, 0x8877665544332211, 0}, records)
}
