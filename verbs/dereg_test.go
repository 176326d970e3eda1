package verbs_test

import (
	"runtime"
	"syscall"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// failDereg returns a region that is closed but still registered.
func failDereg(t *testing.T, kernel *emulator.Host, pd *verbs.PD) (isKept func() bool) {
	mr, err := pd.AllocOnHeap(1<<20, verbs.RemoteWrite)
	require.NoError(t, err)
	kernel.Intercept(func(cmd uverbs.Command) error {
		if cmd == uverbs.CmdDeregMR {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(t, mr.Close(), syscall.EIO)
	region := weak.Make(mr)
	return func() bool {
		runtime.GC()
		return region.Value() != nil
	}
}

func TestRegionThatTheKernelKeptGoesWithItsPD(t *testing.T) {
	kernel := emulate(t, mlx5.New())
	r := open(t, kernel)
	isKept := failDereg(t, kernel, r.PD)
	require.True(t, isKept())

	kernel.Intercept(nil)
	require.NoError(t, r.PD.Close())
	require.Zero(t, kernel.Usage().PinnedBytes)
	require.False(t, isKept())
}

func TestRegionThatTheKernelKeptTwiceGoesWithItsDevice(t *testing.T) {
	kernel := emulate(t, mlx5.New())
	r := open(t, kernel)
	isKept := failDereg(t, kernel, r.PD)
	require.ErrorIs(t, r.PD.Close(), syscall.EIO)
	require.True(t, isKept())

	require.NoError(t, r.Device.Close())
	require.False(t, isKept())
}
