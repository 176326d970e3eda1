package mlx4_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestSpoiledSends(t *testing.T) {
	const stride = 256
	type outcome string
	const works, fails, ignored outcome = "works", "fails", "is ignored"
	doorbell, blueFlame := mlx4.Config{NoBlueFlame: true}, mlx4.Config{}

	for name, test := range map[string]struct {
		config mlx4.Config
		spoil  func(ring []byte, s *familytest.Store)
		want   outcome
	}{
		"sound doorbell":               {doorbell, func([]byte, *familytest.Store) {}, works},
		"wrong owner bit":              {doorbell, func(ring []byte, _ *familytest.Store) { ring[0] ^= 0x80 }, ignored},
		"wrong register":               {doorbell, func(_ []byte, s *familytest.Store) { s.Offset = 0x10 }, ignored},
		"wrong width":                  {doorbell, func(_ []byte, s *familytest.Store) { s.Bytes = append(s.Bytes, 0, 0, 0, 0) }, ignored},
		"swapped doorbell":             {doorbell, func(_ []byte, s *familytest.Store) { s.Bytes[1], s.Bytes[2] = s.Bytes[2], s.Bytes[1] }, ignored},
		"no stamp on the next slot":    {doorbell, func(ring []byte, _ *familytest.Store) { ring[stride+64] = 0 }, fails},
		"no stamp at the window's end": {doorbell, func(ring []byte, _ *familytest.Store) { ring[stride+2048-64] = 0 }, fails},
		"no stamp beyond the window":   {doorbell, func(ring []byte, _ *familytest.Store) { ring[stride+2048+64] = 0 }, works},
		"a stale slot looks owned":     {doorbell, func(ring []byte, _ *familytest.Store) { ring[3*stride] ^= 0x80 }, fails},
		"a stamp left in place":        {doorbell, func(ring []byte, _ *familytest.Store) { copy(ring[64:], "\xff\xff\xff\xff") }, fails},
		"a piece that crosses a line":  {doorbell, func(ring []byte, _ *familytest.Store) { ring[35]++ }, fails},
		"unknown opcode":               {doorbell, func(ring []byte, _ *familytest.Store) { ring[3] = 0x1f }, fails},
		"an inline read":               {doorbell, func(ring []byte, _ *familytest.Store) { ring[3] = 0x10 }, fails},
		"unknown flags":                {doorbell, func(ring []byte, _ *familytest.Store) { ring[8] = 0x0c }, fails},
		"shorter than its header":      {doorbell, func(ring []byte, _ *familytest.Store) { ring[7] = 1 }, fails},
		"shorter than its payload":     {doorbell, func(ring []byte, _ *familytest.Store) { ring[7]-- }, fails},
		"longer than its slot":         {doorbell, func(ring []byte, _ *familytest.Store) { ring[7] = 17 }, fails},

		"sound burst":           {blueFlame, func([]byte, *familytest.Store) {}, works},
		"wrong buffer":          {blueFlame, func(_ []byte, s *familytest.Store) { s.Offset ^= 256 }, fails},
		"wrong index":           {blueFlame, func(ring []byte, s *familytest.Store) { ring[2], s.Bytes[2] = 1, 1 }, fails},
		"wrong lap":             {blueFlame, func(ring []byte, s *familytest.Store) { ring[0], s.Bytes[0] = 0x80, 0x80 }, fails},
		"no queue pair":         {blueFlame, func(_ []byte, s *familytest.Store) { clear(s.Bytes[4:7]) }, ignored},
		"a line short":          {blueFlame, func(_ []byte, s *familytest.Store) { s.Bytes = s.Bytes[:64] }, fails},
		"a line too many":       {blueFlame, func(ring []byte, s *familytest.Store) { s.Bytes = ring[:192] }, fails},
		"differs from the ring": {blueFlame, func(ring []byte, _ *familytest.Store) { ring[40]++ }, fails},
	} {
		t.Run(name, func(t *testing.T) {
			adapter := &familytest.Tap{Family: test.config}
			p := familytest.NewLoopback(t, adapter, verbs.RC, false)
			adapter.Spoil = func(s *familytest.Store) { test.spoil(adapter.Rings[0], s) }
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
	adapter := &familytest.Tap{Family: mlx4.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	adapter.Spoil = func(*familytest.Store) { clear(adapter.Rings[0][32:36]) }
	got := p.Send(verbs.SendRequest{Op: verbs.OpWrite, Remote: p.Memory.Remote(0), Segments: p.Segments(0, 0)})
	require.Len(t, got, 1)
	assert.Equal(t, verbs.LocalProtectionError, got[0].Status)
}
