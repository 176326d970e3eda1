//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestACallPassesThreeWordsAndReturnsAnInt(t *testing.T) {
	memcmp, err := purego.Dlsym(purego.RTLD_DEFAULT, "memcmp")
	require.NoError(t, err)
	memory, err := unix.Mmap(-1, 0, 6, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	copy(memory, "abcabd")
	compare := func(a, b, size uintptr) int32 {
		c := call{function(memcmp), [...]uintptr{addressOf(&memory[a]), addressOf(&memory[b]), size}}
		return c.run()
	}
	assert.Zero(t, compare(0, 3, 2))
	assert.Negative(t, compare(0, 3, 3))
	assert.Positive(t, compare(3, 0, 3))
}
