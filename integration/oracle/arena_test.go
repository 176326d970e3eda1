//go:build linux && amd64

package oracle

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	arenaSize = 16 << 20
	pageSize  = 4096
)

// An arena is memory that the provider's process can map at the same address.
type arena struct {
	file   *os.File
	memory []byte
	used   int
	live   map[uint64][]byte // by address
	freed  map[int][][]byte  // by size
}

func newArena(t testing.TB) *arena {
	fd, err := unix.MemfdCreate("arena", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "arena")
	require.NoError(t, file.Truncate(arenaSize))
	// A position-independent program has nothing in the lowest addresses.
	memory, err := unix.Mmap(fd, 0, arenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_32BIT)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, unix.Munmap(memory))
		require.NoError(t, file.Close())
	})
	return &arena{file: file, memory: memory, live: map[uint64][]byte{}, freed: map[int][][]byte{}}
}

func (a *arena) Alloc(size int) ([]byte, error) {
	whole := (size + pageSize - 1) / pageSize * pageSize
	var block []byte
	if freed := a.freed[whole]; len(freed) > 0 {
		block, a.freed[whole] = freed[0], freed[1:]
		clear(block)
	} else if size > 0 && a.used+whole <= len(a.memory) {
		block = a.memory[a.used:][:whole:whole]
		a.used += whole
	} else {
		return nil, syscall.ENOMEM
	}
	a.live[uverbs.Address(block)] = block
	return block[:size], nil
}

func (a *arena) Free(block []byte) error { return a.freeAt(uverbs.Address(block)) }

func (a *arena) freeAt(address uint64) error {
	block, ok := a.live[address]
	if !ok {
		return syscall.EINVAL
	}
	delete(a.live, address)
	a.freed[len(block)] = append(a.freed[len(block)], block)
	return nil
}

// find returns a range, if it is within one allocation.
func (a *arena) find(address uint64, size int) ([]byte, bool) {
	for start, block := range a.live {
		if offset := address - start; offset < uint64(len(block)) && size <= len(block[offset:]) {
			return block[offset:][:size:size], true
		}
	}
	return nil, false
}
