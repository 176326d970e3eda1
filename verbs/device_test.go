package verbs_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/verbstest"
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
			device, err := verbs.Host{Kernel: kernel}.Open(family.Model().Name)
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
		device := verbstest.Keep(verbs.Host{Kernel: kernel}.Open(family.Model().Name))(t)
		require.Greater(t, vectors, uint32(1))
		for range 2 * vectors {
			verbstest.Keep(device.CreateCQ(1))(t)
		}
		for vector := range vectors {
			assert.EqualValues(t, 2, cqsOn[vector], "CQs on vector %d", vector)
		}
	})
}
