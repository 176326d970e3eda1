//go:build linux && amd64

package oracle

import (
	"math/rand/v2"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// noisyMLX4 is the emulated adapter with random bits wherever that leaves a CQE
// blank, so that every field and mask of the two decoders is put to the test.
// It also completes XRC receives, which the fabric does not carry.
type noisyMLX4 struct{ emulator.Family }

func (f noisyMLX4) Open(private uverbs.Private) (emulator.Context, error) {
	context, err := f.Family.Open(private)
	return noisyContext{context}, err
}

type noisyContext struct{ emulator.Context }

func (x noisyContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	c := &noisyCQ{Pinner: spec.Memory, random: rand.NewChaCha8([32]byte{byte(spec.Number)})}
	spec.Memory = c
	c.CQ, err = x.Context.CreateCQ(spec, private)
	return c, err
}

func (x noisyContext) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	if uverbs.QPType(spec.Service) == uverbs.QPTypeXRCSend {
		spec.SRQ = numberedSRQ{} // how the adapter is told that there is no receive ring
	}
	return x.Context.CreateQP(spec, private)
}

func (x noisyContext) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (emulator.SRQ, error) {
	inner, err := x.Context.CreateSRQ(spec, private)
	return numberedSRQ{inner, spec.Number}, err
}

// A numberedSRQ passes its number to the CQ in each tag.
type numberedSRQ struct {
	emulator.SRQ
	number uint32
}

func (s numberedSRQ) NextRecv() (emulator.Recv, bool) {
	recv, ok := s.SRQ.NextRecv()
	recv.Tag.ID = uint64(s.number)
	return recv, ok
}

type noisyCQ struct {
	emulator.CQ
	emulator.Pinner
	random   *rand.ChaCha8
	ring     []byte
	produced uint32
}

func (c *noisyCQ) Pin(address uint64, size int) (_ []byte, err error) {
	c.ring, err = c.Pinner.Pin(address, size)
	return c.ring, err
}

func (c *noisyCQ) Resize(entries uint32, private uverbs.Private) error {
	err := c.CQ.(emulator.Resizer).Resize(entries, private)
	if err == nil {
		c.produced++ // the marker
	}
	return err
}

func (c *noisyCQ) Write(completion emulator.Completion) bool {
	if completion.QP == xrcReceiver {
		completion.SourceQP = uint32(completion.Tag.ID)
	}
	if !c.CQ.Write(completion) {
		return false
	}
	const size = 32
	slots := c.Entries() + 1
	end := len(c.ring) / int(slots) * int(c.produced%slots+1)
	c.produced++

	var noise [size]byte
	_, _ = c.random.Read(noise[:])
	for i, blank := range blankBits(completion) {
		c.ring[end-size+i] |= noise[i] & blank
	}
	if completion.Status == driver.GeneralError {
		const syndrome, beyondTheNamed = 27, 0x40
		c.ring[end-size+syndrome] = noise[syndrome] | beyondTheNamed
	}
	return true
}

// blankBits are those of a CQE on which the script has no expectation.
func blankBits(c emulator.Completion) (blank [32]byte) {
	set := func(from, to int) {
		for i := from; i < to; i++ {
			blank[i] = 0xff
		}
	}
	set(0, 1)   // VLAN flags
	set(12, 20) // service level and LID, or a timestamp; status
	set(26, 27) // the vendor's syndrome
	set(28, 31) // a timestamp's low bits
	blank[31] = 0x20

	failed := c.Status != driver.Success
	if failed || !c.Receive || c.Op == emulator.OpSend {
		set(4, 8) // immediate data, or the P_Key index
	}
	blank[8] = 0x7f // path bits
	if !c.GRH && c.QP != xrcReceiver {
		set(8, 12) // the GRH flag and the source QP
	}
	if failed || !c.Receive && c.Op != emulator.OpRead {
		set(20, 24) // the length
	}
	if !failed {
		set(27, 28) // a checksum's low byte
	}
	return blank
}
