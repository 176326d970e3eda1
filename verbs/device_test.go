package verbs_test

import (
	"bytes"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A halfAnswering kernel writes its answer to one command and then fails it, as
// Linux does. By then the descriptor that the answer names can be anyone's.
type halfAnswering struct {
	uverbs.Kernel
	uverbs.DeviceFile
	failing uverbs.Command
	taken   []int32
}

const strangersFD = 77

func (k *halfAnswering) OpenDevice(info uverbs.DeviceInfo) (_ uverbs.DeviceFile, err error) {
	k.DeviceFile, err = k.Kernel.OpenDevice(info)
	return k, err
}

func (k *halfAnswering) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	if cmd != k.failing {
		return k.DeviceFile.Command(cmd, request, response, private)
	}
	response[0] = strangersFD
	return syscall.ENOMEM
}

func (k *halfAnswering) Events(fd int32) (uverbs.EventFile, error) {
	k.taken = append(k.taken, fd)
	return k.DeviceFile.Events(fd)
}

func TestAnswerToAFailedCommandIsNotUsed(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		for _, cmd := range []uverbs.Command{uverbs.CmdGetContext, uverbs.CmdAllocAsyncEvent, uverbs.CmdCreateCompChannel} {
			kernel := &halfAnswering{Kernel: emulate(t, family), failing: cmd}
			device, err := verbs.Host(uverbs.NewHost(kernel)).Open(family.Model().Name)
			if err == nil {
				_, err = device.CreateCQ(1)
				require.NoError(t, device.Close())
			}
			require.ErrorIs(t, err, syscall.ENOMEM)
			assert.NotContains(t, kernel.taken, int32(strangersFD))
		}
	})
}

func TestCQsTakeTheCompletionVectorsInTurn(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		var vectors uint32
		cqsOn := map[uint32]uint32{}
		kernel := edited{Kernel: emulate(t, family)}
		kernel.command = func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
			err := file.Command(cmd, request, response, private)
			switch cmd {
			case uverbs.CmdGetContext:
				vectors = uverbs.View[uverbs.GetContextResponse](response).NumCompVectors
			case uverbs.CmdCreateCQ:
				cqsOn[uverbs.View[uverbs.CreateCQRequest](request).CompVector]++
			}
			return err
		}
		device := verbstest.Keep(verbs.Host(uverbs.NewHost(kernel)).Open(family.Model().Name))(t)
		require.Greater(t, vectors, uint32(1))
		for range 2 * vectors {
			verbstest.Keep(device.CreateCQ(1))(t)
		}
		for vector := range vectors {
			assert.EqualValues(t, 2, cqsOn[vector], "CQs on vector %d", vector)
		}
	})
}

// Older kernels read past the end of a short request, and ignore the end of a long one.
func TestEmulatedDriversRefuseRequestsOfTheWrongSize(t *testing.T) {
	spoilers := map[syscall.Errno]func([]byte) []byte{
		syscall.EINVAL:     func(request []byte) []byte { return request[:12] },
		syscall.EOPNOTSUPP: func(request []byte) []byte { return append(slices.Clone(request), 0, 0, 0, 1) },
	}
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		for want, spoil := range spoilers {
			var spoiling bool
			kernel := edited{Kernel: emulate(t, family)}
			kernel.command = func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
				if spoiling && (cmd == uverbs.CmdCreateCQ || cmd == uverbs.CmdCreateSRQ) {
					private.Request = spoil(private.Request)
				}
				return file.Command(cmd, request, response, private)
			}
			device := verbstest.Keep(verbs.Host(uverbs.NewHost(kernel)).Open(family.Model().Name))(t)
			pd := verbstest.Keep(device.AllocPD())(t)
			spoiling = true
			require.ErrorIs(t, errorOf(device.CreateCQ(7)), want)
			require.ErrorIs(t, errorOf(pd.CreateSRQ(verbs.SRQConfig{Depth: 7, Segments: 1})), want)
		}
	})
}

// The handle in the answer to a failed command is junk, and even zero names an object.
func TestFailedCreationDestroysNothing(t *testing.T) {
	undoing := map[uverbs.Command]uverbs.Command{
		uverbs.CmdAllocPD: uverbs.CmdDeallocPD, uverbs.CmdRegMR: uverbs.CmdDeregMR, uverbs.CmdCreateCQ: uverbs.CmdDestroyCQ,
		uverbs.CmdCreateQP: uverbs.CmdDestroyQP, uverbs.CmdCreateSRQ: uverbs.CmdDestroySRQ,
	}
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		for failing, destroy := range undoing {
			var armed bool
			kernel := edited{Kernel: emulate(t, family)}
			kernel.command = func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
				if armed && cmd == failing {
					copy(response, bytes.Repeat([]byte{1}, len(response)))
					copy(private.Response, bytes.Repeat([]byte{1}, len(private.Response)))
					return syscall.EIO
				}
				assert.False(t, armed && cmd == destroy, "command %d followed the failure of %d", cmd, failing)
				return file.Command(cmd, request, response, private)
			}
			device := verbstest.Keep(verbs.Host(uverbs.NewHost(kernel)).Open(family.Model().Name))(t)
			pd, cq := verbstest.Keep(device.AllocPD())(t), verbstest.Keep(device.CreateCQ(7))(t)
			armed = true
			err := map[uverbs.Command]func() error{
				uverbs.CmdAllocPD:   func() error { return errorOf(device.AllocPD()) },
				uverbs.CmdRegMR:     func() error { return errorOf(pd.Alloc(1, 0)) },
				uverbs.CmdCreateCQ:  func() error { return errorOf(device.CreateCQ(7)) },
				uverbs.CmdCreateSRQ: func() error { return errorOf(pd.CreateSRQ(verbs.SRQConfig{Depth: 7, Segments: 1})) },
				uverbs.CmdCreateQP: func() error {
					return errorOf(pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: verbs.Capacity{SendDepth: 4, RecvDepth: 4}}))
				},
			}[failing]()
			armed = false
			require.ErrorIs(t, err, syscall.EIO)
		}
	})
}
