package verbs_test

import (
	"context"
	"math/bits"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestSelfTestPassesWhateverInlineSizeIsGranted(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		var inline, all int
		kernel := emulate(t, spoilt{Family: family, misread: func(_ int, send *emulator.Send) bool {
			all++
			inline += min(len(send.Inline), 1)
			return true
		}})
		device := open(t, kernel).Device
		for _, limit := range []uint32{0, 32, 64, 128} {
			inline, all = 0, 0
			kernel.SetInlineLimit(limit)
			require.NoError(t, device.SelfTest(t.Context()))
			assert.Greater(t, all, 256)
			assert.Equal(t, limit > 0, inline > 0)
		}
	})
}

func TestSelfTestCatches(t *testing.T) {
	at := func(ordinal int, spoil func(*emulator.Send)) func(int, *emulator.Send) bool {
		return func(i int, send *emulator.Send) bool {
			if i == ordinal || ordinal < 0 && send.Op == emulator.OpWriteImmediate {
				spoil(send)
			}
			return true
		}
	}
	const theWrite = -1
	for name, c := range map[string]struct {
		adapter spoilt
		want    string
	}{
		"no events":           {spoilt{mute: true}, "the first send: no completion event"},
		"a ring that sticks":  {spoilt{misread: func(i int, _ *emulator.Send) bool { return i < 64 }}, "no completion event"},
		"a wrong inline byte": {spoilt{misread: at(200, func(s *emulator.Send) { s.Inline[0]++ })}, "not those that were sent"},
		"a short send":        {spoilt{misread: at(0, func(s *emulator.Send) { s.Inline = s.Inline[1:] })}, "a wrong completion"},
		"a wrong index":       {spoilt{misread: at(0, func(s *emulator.Send) { s.Tag.Index += 1001 })}, "makes no sense"},
		"a wrong key":         {spoilt{misread: at(theWrite, func(s *emulator.Send) { s.Remote.Key ^= 1 << 20 })}, "61440 bytes: "},
		"a swapped immediate": {
			spoilt{misread: at(theWrite, func(s *emulator.Send) { s.Immediate = bits.ReverseBytes32(s.Immediate) })}, "a wrong completion",
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachFamily(t, func(t *testing.T, family emulator.Family) {
				synctest.Test(t, func(t *testing.T) {
					c.adapter.Family = family
					err := open(t, emulate(t, c.adapter)).Device.SelfTest(t.Context())
					require.ErrorIs(t, err, verbs.ErrSelfTest)
					require.ErrorContains(t, err, family.Model().Name)
					require.ErrorContains(t, err, c.want)
				})
			})
		})
	}
}

func TestSelfTestCleansUpAfterAnyRefusedCommand(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		kernel := emulate(t, family)
		device := open(t, kernel).Device
		before := kernel.Usage()
		for _, cmd := range []uverbs.Command{
			uverbs.CmdQueryPort, uverbs.CmdAllocPD, uverbs.CmdRegMR, uverbs.CmdCreateCompChannel,
			uverbs.CmdCreateCQ, uverbs.CmdCreateQP, uverbs.CmdModifyQP,
		} {
			kernel.Refuse(cmd, syscall.EIO)
			err := device.SelfTest(t.Context())
			require.ErrorIs(t, err, verbs.ErrSelfTest)
			require.ErrorIs(t, err, syscall.EIO)
			assert.Equal(t, before.Objects, kernel.Usage().Objects)
			kernel.Refuse(cmd, nil)
		}
		require.NoError(t, device.SelfTest(t.Context()))
	})
}

func TestSelfTestThatCannotRunDoesNotBlameTheDevice(t *testing.T) {
	check := func(ctx context.Context, t *testing.T, kernel uverbs.Kernel, want error) {
		err := open(t, kernel).Device.SelfTest(ctx)
		require.ErrorIs(t, err, want)
		require.NotErrorIs(t, err, verbs.ErrSelfTest)
	}
	t.Run("caller gives up", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			check(ctx, t, emulate(t, spoilt{Family: mlx4.New(), mute: true}), context.DeadlineExceeded)
		})
	})
	t.Run("iWARP", func(t *testing.T) {
		check(t.Context(), t, emulate(t, qlnxr.Config{IWARP: true}.New()), verbs.ErrNotOffered)
	})
	t.Run("port down", func(t *testing.T) {
		kernel := edited{Kernel: emulate(t, mlx4.New())}
		kernel.command = func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
			if cmd == uverbs.CmdQueryPort {
				return nil // all zero
			}
			return file.Command(cmd, request, response, private)
		}
		check(t.Context(), t, kernel, verbs.ErrNoPort)
	})
}

// As the limit rises, each thing that the test pins gets to be the one that fails.
func TestEveryFailureToPinIsErrMemlock(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		kernel := emulate(t, family)
		device := open(t, kernel).Device
		var failures string
		for limit := uint64(0); ; limit += 4096 {
			kernel.SetMemlockLimit(limit)
			err := device.SelfTest(t.Context())
			if err == nil {
				break
			}
			require.ErrorIs(t, err, verbs.ErrMemlock)
			require.NotErrorIs(t, err, verbs.ErrSelfTest)
			failures += err.Error()
		}
		commands := []string{"register memory", "create CQ", "create QP"}
		if family.Model().Driver == uverbs.DriverMTHCA {
			commands = commands[:1] // its rings are regions
		}
		for _, command := range commands {
			assert.Contains(t, failures, command)
		}
	})
}
