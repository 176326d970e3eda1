//go:build linux && amd64

package oracle

import (
	"bytes"
	"math/rand/v2"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An mlx5Host is the emulated adapter under a kernel that has no ioctls for it.
type mlx5Host struct {
	emulated.Config
	// srqSlots, unless it is zero, is the most that the context announces.
	srqSlots uint32
	// crowded leaves no send register for a queue pair to have alone.
	crowded bool
	// noisy puts random bits wherever the adapter leaves a CQE blank, so that every
	// field and mask of the two decoders is put to the test.
	noisy bool
}

// withoutIoctls takes DEVX and dynamic UARs out of a request for a context.
func withoutIoctls(request []byte) []byte {
	const flags, devx, libraryCaps, dynamicUARs = 8, 1, 24, 2
	request = bytes.Clone(request)
	request[flags] &^= devx
	request[libraryCaps] &^= dynamicUARs
	return request
}

func (h mlx5Host) Open(private uverbs.Private) (emulator.Context, error) {
	const dedicatedRegisters, maxSRQSlots = 4, 28
	private.Request = withoutIoctls(private.Request)
	if h.crowded {
		le.PutUint32(private.Request[dedicatedRegisters:], 0)
	}
	context, err := h.Config.Open(private)
	if h.srqSlots != 0 {
		le.PutUint32(private.Response[maxSRQSlots:], h.srqSlots)
	}
	if h.noisy && err == nil {
		return noisyMLX5{context, context.(emulator.AddressResolver)}, nil
	}
	return context, err
}

type noisyMLX5 struct {
	emulator.Context
	emulator.AddressResolver
}

func (x noisyMLX5) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	c := &noisyCQ{Pinner: spec.Memory, random: rand.NewChaCha8([32]byte{byte(spec.Number)})}
	spec.Memory = c
	c.CQ, err = x.Context.CreateCQ(spec, private)
	return noisyMLX5CQ{c}, err
}

type noisyMLX5CQ struct{ *noisyCQ }

func (c noisyMLX5CQ) Write(completion emulator.Completion) bool {
	if !c.CQ.Write(completion) {
		return false
	}
	var noise [64]byte
	_, _ = c.random.Read(noise[:])
	slots := c.Entries() + 1
	entry := c.ring[len(c.ring)/int(slots)*int(c.produced%slots+1)-len(noise):]
	c.produced++
	for i, blank := range blankInMLX5(completion) {
		entry[i] |= noise[i] & blank
	}
	if completion.Status == driver.GeneralError {
		const syndrome, beyondTheNamed = 55, 0x40
		entry[syndrome] = noise[syndrome] | beyondTheNamed
	}
	return true
}

// blankInMLX5 are the bits of a CQE on which the script has no expectation.
func blankInMLX5(c emulator.Completion) (blank [64]byte) {
	set := func(from, to int) {
		for i := from; i < to; i++ {
			blank[i] = 0xff
		}
	}
	set(0, 25)  // path bits, LID, GRH flags and service level
	set(28, 33) // what concerns raw packets, and the byte above the user index
	set(41, 44) // what concerns tag matching
	set(48, 55) // a timestamp, or the vendor's syndrome
	set(62, 63) // a signature

	failed := c.Status != driver.Success
	if !c.GRH {
		set(25, 28) // the source QP
	}
	if failed || !c.Receive || c.Op == emulator.OpSend {
		set(36, 40) // immediate data
	}
	if failed || !c.Receive && c.Op != emulator.OpRead {
		set(44, 48) // the length
	}
	if !failed {
		set(55, 56) // a timestamp's last byte
	}
	if failed || c.Receive {
		set(56, 57) // a send's opcode
	}
	return blank
}
