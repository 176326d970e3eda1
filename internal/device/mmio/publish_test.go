//go:build linux && (amd64 || arm64) && !race

package mmio

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The words are neighbours, and the values are halves of one number, to tempt
// the compiler to merge or sort the stores.
//
//go:noinline
func postEntry(entry *[4]uint32, record *uint64, value uint64) {
	entry[3] = uint32(value) + 1
	Publish32(&entry[2], uint32(value)+2)
	entry[1] = uint32(value >> 32)
	Publish32(&entry[0], uint32(value))
	Publish64(record, value)
}

func TestPublishIsOneStoreAfterThoseBeforeIt(t *testing.T) {
	stores := trapped(t, func(p *Page) {
		postEntry((*[4]uint32)(unsafe.Pointer(&p.memory[0])), (*uint64)(unsafe.Pointer(&p.memory[16])), 0x0807060504030201)
	})
	var order [][2]int
	for _, store := range stores {
		order = append(order, [2]int{store.Offset, len(store.Bytes)})
	}
	require.Equal(t, [][2]int{{12, 4}, {8, 4}, {4, 4}, {0, 4}, {16, 8}}, order)
	assert.Equal(t, []byte{1, 2, 3, 4}, stores[3].Bytes)
	assert.Equal(t, []byte{1, 2, 3, 4, 5, 6, 7, 8}, stores[4].Bytes)
	assert.Equal(t, needs.release, stores[3].FencesBefore)
	assert.Equal(t, needs.release, stores[4].FencesBefore)
}
