package mlx

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
)

func TestRecordsSharePages(t *testing.T) {
	fabric := emulator.NewFabric()
	t.Cleanup(func() { assert.NoError(t, fabric.Close()) })
	host, err := fabric.AddHost(mlx5.New(), netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)

	allocator, taken := Allocator{Kernel: host}, map[uint64]Memory{}
	pages := func() int { return host.Usage().Allocations - len(taken) }
	take := func() Memory {
		m, err := allocator.Alloc(1)
		require.NoError(t, err)
		require.NotContains(t, taken, m.RecordAddress())
		require.Zero(t, *m.Record)
		taken[m.RecordAddress()], *m.Record = m, Record{1, 1}
		return m
	}
	first := take()
	for range 2*pageSize/recordStride - 1 {
		take()
	}
	assert.Equal(t, 2, pages())

	require.NoError(t, allocator.Free(first))
	delete(taken, first.RecordAddress())
	assert.Equal(t, first.RecordAddress(), take().RecordAddress(), "a vacancy is filled before a page is added")
	take()
	assert.Equal(t, 3, pages())

	for _, m := range taken {
		require.NoError(t, allocator.Free(m))
	}
	assert.Zero(t, host.Usage())
}
