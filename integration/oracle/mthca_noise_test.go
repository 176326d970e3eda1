//go:build linux && amd64

package oracle

import (
	"math/rand/v2"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// noisyMTHCA is an emulated adapter with random bits wherever that leaves a CQE
// blank, so that every field and mask of the two decoders is put to the test.
type noisyMTHCA struct{ emulator.Family }

func (f noisyMTHCA) Open(private uverbs.Private) (emulator.Context, error) {
	context, err := f.Family.Open(private)
	return noisyMTHCAContext{context}, err
}

type noisyMTHCAContext struct{ emulator.Context }

func (x noisyMTHCAContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	c := &noisyMTHCACQ{Regions: spec.Regions, random: rand.NewChaCha8([32]byte{byte(spec.Number)})}
	spec.Regions = c
	c.CQ, err = x.Context.CreateCQ(spec, private)
	return c, err
}

type noisyMTHCACQ struct {
	emulator.CQ
	emulator.Regions
	random       *rand.ChaCha8
	ring, before []byte
}

func (c *noisyMTHCACQ) Hold(pd, key uint32, size int, writable bool) (_ []byte, err error) {
	c.ring, err = c.Regions.Hold(pd, key, size, writable)
	return c.ring, err
}

func (c *noisyMTHCACQ) Resize(entries uint32, private uverbs.Private) error {
	return c.CQ.(emulator.Resizer).Resize(entries, private)
}

// Write knows the new entry, if there is one, by its change of owner.
func (c *noisyMTHCACQ) Write(completion emulator.Completion) bool {
	const size, owner = 32, 31
	c.before = append(c.before[:0], c.ring...)
	written := c.CQ.Write(completion)
	for at := 0; at < len(c.ring); at += size {
		if c.ring[at+owner] != c.before[at+owner] {
			c.addNoise(c.ring[at:][:size], completion)
		}
	}
	return written
}

func (c *noisyMTHCACQ) addNoise(entry []byte, completion emulator.Completion) {
	fill := func(from, to int, blank byte) {
		for i := from; i < to; i++ {
			entry[i] |= byte(c.random.Uint64()) & blank
		}
	}
	fill(4, 9, 0xff)   // unused, and above the source QP
	fill(12, 13, 0xff) // the service level
	fill(13, 14, 0x7f) // path bits
	fill(14, 16, 0xff) // the sender's LID
	fill(29, 30, 0x7f)
	fill(30, 31, 0xff)
	fill(31, 32, 0x7f)
	if !completion.GRH {
		fill(9, 14, 0xff) // the source QP and the GRH flag
	}
	switch {
	case completion.Status == driver.GeneralError:
		const beyondTheNamed = 0x40
		entry[16] = beyondTheNamed
		fill(16, 18, 0xff)
	case completion.Status != driver.Success:
		fill(17, 18, 0xff) // the vendor's code
		fill(20, 24, 0xff)
		fill(29, 30, 0xff) // the opcode alone says which queue it is
	case !completion.Receive:
		fill(16, 20, 0xff)
	default:
		fill(28, 29, 0xe0) // the transport
		if completion.Op == emulator.OpSend {
			fill(16, 20, 0xff) // the P_Key index
		}
	}
}
