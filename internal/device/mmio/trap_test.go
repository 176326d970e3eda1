//go:build linux && (amd64 || arm64)

package mmio

import (
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/trap"
)

// needs is what a device needs of this architecture.
var needs = map[string]struct {
	toDevice, release, flush []trap.Fence
	burstWidth               int
}{
	"amd64": {flush: []trap.Fence{"SFENCE"}, burstWidth: WordSize},
	"arm64": {
		toDevice: []trap.Fence{"DMB OSHST"}, release: []trap.Fence{"DMB OSH"},
		flush: []trap.Fence{"DSB ST"}, burstWidth: LineSize,
	},
}[runtime.GOARCH]

func trapped(t *testing.T, run func(*Page)) []trap.Store {
	stores, err := trap.Stores(func(page []byte) { run(NewPage(page, nil)) })
	require.NoError(t, err)
	return stores
}

func TestEachStoreIsOneInstructionBetweenItsBarriers(t *testing.T) {
	const offset, value32, value64 = 0x268, 0x84838281, 0x8887868584838281
	four, eight := []byte{0x81, 0x82, 0x83, 0x84}, []byte{0x81, 0x82, 0x83, 0x84, 0x85, 0x86, 0x87, 0x88}
	for name, c := range map[string]struct {
		run           func(*Page)
		bytes         []byte
		before, after []trap.Fence
	}{
		"Store32":         {func(p *Page) { p.Store32(offset, value32) }, four, needs.toDevice, nil},
		"Store64":         {func(p *Page) { p.Store64(offset, value64) }, eight, needs.toDevice, nil},
		"StoreCombined32": {func(p *Page) { p.StoreCombined32(offset, value32) }, four, needs.flush, needs.flush},
		"StoreCombined64": {func(p *Page) { p.StoreCombined64(offset, value64) }, eight, needs.flush, needs.flush},
	} {
		want := []trap.Store{{Offset: offset, Bytes: c.bytes, FencesBefore: c.before, FencesAfter: c.after}}
		assert.Equal(t, want, trapped(t, c.run), name)
	}
}

func ascending(offset int, data []byte, width int) (stores []trap.Store) {
	for piece := range slices.Chunk(data, width) {
		stores = append(stores, trap.Store{Offset: offset, Bytes: piece, FencesBefore: needs.flush, FencesAfter: needs.flush})
		offset += width
	}
	return stores
}

func TestBurstStoresAscendOnceEach(t *testing.T) {
	for size := LineSize; size <= 8*LineSize; size += LineSize {
		data := pattern(size + 1)[1:] // the source need not be aligned
		assert.Equal(t, ascending(256, data, needs.burstWidth), trapped(t, func(p *Page) { p.Burst(256, data) }), "%d bytes", size)
	}
}

func TestBurstWordsStoresAscendOnceEach(t *testing.T) {
	for size := WordSize; size <= 5*LineSize; size += WordSize {
		data := pattern(size + 1)[1:]
		assert.Equal(t, ascending(64, data, WordSize), trapped(t, func(p *Page) { p.BurstWords(64, data) }), "%d bytes", size)
	}
}

func TestHookDoesNotReadThePage(t *testing.T) {
	var reported int
	stores, err := trap.Stores(func(page []byte) {
		p := NewPage(page, func(_ int, stored []byte) { reported += len(stored) })
		p.Store32(0, 1)
		p.BurstWords(0, pattern(WordSize))
	})
	require.NoError(t, err)
	assert.Len(t, stores, 2)
	assert.Equal(t, 4+WordSize, reported)
}

var loaded uint32

func TestTrapNoticesARead(t *testing.T) {
	_, err := trap.Stores(func(page []byte) { loaded = *(*uint32)(unsafe.Pointer(&page[0])) })
	assert.ErrorContains(t, err, "reads the page")
}
