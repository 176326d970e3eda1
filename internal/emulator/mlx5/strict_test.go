package mlx5_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// sendRingOffset is the size of a queue pair's receive ring.
const sendRingOffset = 8 * 64

// A posting is what the adapter finds when it is told of a queue pair's first send.
type posting struct {
	*familytest.Store
	ring, record []byte
}

// both changes a byte of the descriptor, in the ring and in the store.
func (p posting) both(offset int, value byte) {
	if p.ring[offset] = value; offset < len(p.Bytes) {
		p.Bytes[offset] = value
	}
}

func TestSpoiledSends(t *testing.T) {
	type outcome string
	const works, fails, ignored outcome = "works", "fails", "is ignored"
	doorbell, blueFlame := mlx5.Config{NoBlueFlame: true}, mlx5.Config{}

	for name, test := range map[string]struct {
		config mlx5.Config
		spoil  func(posting)
		want   outcome
	}{
		"sound doorbell":             {doorbell, func(posting) {}, works},
		"record not advanced":        {doorbell, func(p posting) { p.record[7] = 0 }, ignored},
		"record a block short":       {doorbell, func(p posting) { p.record[7]-- }, fails},
		"record beyond the ring":     {doorbell, func(p posting) { p.record[6] = 1 }, fails},
		"wrong width":                {doorbell, func(p posting) { p.Bytes = p.Bytes[:4] }, ignored},
		"not a send register":        {doorbell, func(p posting) { p.Offset = 0x20 }, ignored},
		"another queue pair":         {doorbell, func(p posting) { p.both(5, 0x7f) }, ignored},
		"doorbell is not the header": {doorbell, func(p posting) { p.Bytes[2]++ }, fails},
		"a burst with no BlueFlame":  {doorbell, func(p posting) { p.Bytes = p.ring[:128] }, fails},
		"wrong index":                {doorbell, func(p posting) { p.both(2, 1) }, fails},
		"unknown opcode":             {doorbell, func(p posting) { p.both(3, 0x1f) }, fails},
		"an opcode modifier":         {doorbell, func(p posting) { p.both(0, 1) }, fails},
		"an inline read":             {doorbell, func(p posting) { p.both(3, 0x10) }, fails},
		"unknown flags":              {doorbell, func(p posting) { p.both(11, 0x0c) }, fails},
		"a signature":                {doorbell, func(p posting) { p.both(8, 1) }, fails},
		"shorter than its payload":   {doorbell, func(p posting) { p.both(7, 6) }, fails},
		"longer than its payload":    {doorbell, func(p posting) { p.both(7, 8) }, fails},
		"a size beyond six bits":     {doorbell, func(p posting) { p.both(7, 0x47) }, fails},

		"sound burst":           {blueFlame, func(posting) {}, works},
		"only its doorbell":     {blueFlame, func(p posting) { p.Bytes = p.Bytes[:8] }, works},
		"wrong buffer":          {blueFlame, func(p posting) { p.Offset ^= 256 }, fails},
		"wrong register":        {blueFlame, func(p posting) { p.Offset ^= 512 }, fails},
		"a block short":         {blueFlame, func(p posting) { p.Bytes = p.Bytes[:64] }, fails},
		"a block too many":      {blueFlame, func(p posting) { p.Bytes = p.ring[:192] }, fails},
		"differs from the ring": {blueFlame, func(p posting) { p.ring[100]++ }, fails},
	} {
		t.Run(name, func(t *testing.T) {
			adapter := &familytest.Tap{Family: test.config}
			p := familytest.NewLoopback(t, adapter, verbs.RC, false)
			adapter.Spoil = func(s *familytest.Store) {
				test.spoil(posting{s, adapter.Rings[0][sendRingOffset:], adapter.Records[0]})
			}
			got := ignored
			for _, completion := range p.Send(verbs.SendRequest{Op: verbs.OpWrite, Remote: p.Memory.Remote(0), Inline: make([]byte, 64)}) {
				if got = works; completion.Status != verbs.Success {
					got = fails
					assert.Equal(t, verbs.LocalOperationError, completion.Status)
				}
			}
			assert.Equal(t, test.want, got)
		})
	}
}

func TestZeroByteCountIsTwoGiB(t *testing.T) {
	adapter := &familytest.Tap{Family: mlx5.Config{NoBlueFlame: true}}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	adapter.Spoil = func(*familytest.Store) { clear(adapter.Rings[0][sendRingOffset:][32:36]) }
	got := p.Send(verbs.SendRequest{Op: verbs.OpWrite, Remote: p.Memory.Remote(0), Segments: p.Segments(0, 1)})
	require.Len(t, got, 1)
	assert.Equal(t, verbs.LocalProtectionError, got[0].Status)
}

func TestDatagramForAnotherMACIsLost(t *testing.T) {
	const macEnd = 26
	p := familytest.NewLoopback(t, mlx5.New(), verbs.UD, false)
	to := verbstest.Keep(p.PD.CreateAH(p.Path))(t).Destination(p.To.Number(), verbstest.QKey)
	p.Offer(1, 100)
	to.Vector[macEnd-1]++
	p.MustSend(verbs.SendRequest{Op: verbs.OpSend, To: to})
	assert.Empty(t, p.Drain(p.Receives))
	to.Vector[macEnd-1]--
	p.MustSend(verbs.SendRequest{Op: verbs.OpSend, To: to})
	assert.Len(t, p.Drain(p.Receives), 1)
}
