package shm

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/verbs"
)

func newSegment(t *testing.T) *os.File {
	file, err := createSegment()
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestWindowsTakeMemoryOnlyWhileTheyLast(t *testing.T) {
	file := newSegment(t)
	segment, err := mapSegment(file)
	require.NoError(t, err)
	defer func() { require.NoError(t, unmap(segment)) }()
	resident := func() int64 {
		var stat unix.Stat_t
		require.NoError(t, unix.Fstat(int(file.Fd()), &stat))
		return stat.Blocks * 512
	}
	m := regions{arena: inboxOf(segment, listeningSide).arena}
	defer m.freeAll()

	const size = 1 << 20
	first, second, third := m.TryAlloc(size, verbs.RemoteWrite, false), m.TryAlloc(size, verbs.RemoteWrite, false), m.TryAlloc(size, verbs.RemoteWrite, false)
	require.Nil(t, m.TryAlloc(size, verbs.RemoteWrite, false), "the arena is full")
	second.Bytes()[0] = 1
	before := resident()
	require.NoError(t, m.Free(second))
	assert.Less(t, resident(), before)

	again := m.TryAlloc(size, verbs.RemoteWrite, false)
	assert.Equal(t, second.Remote(0).Address, again.Remote(0).Address)
	assert.NotEqual(t, second.Remote(0).Key, again.Remote(0).Key)
	assert.Zero(t, again.Bytes()[0])

	require.NoError(t, m.Free(first))
	require.NoError(t, m.Free(third))
	require.NoError(t, m.Free(again))
	assert.Zero(t, resident())
	assert.Nil(t, m.TryAlloc(size, verbs.RemoteWrite, true), "the heap cannot be shared")
	assert.NotNil(t, m.TryAlloc(size, 0, true))
}

func TestLargeRegionsLeaveRoomForSmallOnes(t *testing.T) {
	const others = optionalLimit - headroom<<20
	optionalInUse.Add(others)
	defer optionalInUse.Add(-others)
	var m regions
	defer m.freeAll()
	assert.Nil(t, m.TryAlloc(1<<20, 0, false))
	assert.NotNil(t, m.TryAlloc(64<<10, 0, false))
}
