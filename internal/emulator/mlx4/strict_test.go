package mlx4_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A tap sits between the back end and the adapter, and makes the mistakes that
// the back end does not.
type tap struct {
	emulator.Family
	emulator.Context
	pinned [][]byte // the rings of each queue pair
	spoil  func(*store)
	events int
}

type store struct {
	offset int
	bytes  []byte
}

func (t *tap) Open(private uverbs.Private) (_ emulator.Context, err error) {
	t.Context, err = t.Family.Open(private)
	return t, err
}

func (t *tap) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	onStore, err := t.Context.MapRegisters(offset, size)
	return func(offset int, stored []byte) {
		s := store{offset, stored}
		if t.spoil != nil {
			t.spoil(&s)
		}
		onStore(s.offset, s.bytes)
	}, err
}

func (t *tap) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	notify := spec.Notify
	spec.Notify = func() {
		t.events++
		notify()
	}
	return t.Context.CreateCQ(spec, private)
}

func (t *tap) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	spec.Memory = tappedPinner{spec.Memory, t}
	return t.Context.CreateQP(spec, private)
}

type tappedPinner struct {
	emulator.Pinner
	tap *tap
}

func (p tappedPinner) Pin(address uint64, size int) ([]byte, error) {
	memory, err := p.Pinner.Pin(address, size)
	p.tap.pinned = append(p.tap.pinned, memory)
	return memory, err
}

func TestSpoiledSends(t *testing.T) {
	const stride = 256
	type outcome string
	const works, fails, ignored outcome = "works", "fails", "is ignored"
	doorbell, blueFlame := mlx4.Config{NoBlueFlame: true}, mlx4.Config{}

	for name, test := range map[string]struct {
		config mlx4.Config
		spoil  func(ring []byte, s *store)
		want   outcome
	}{
		"sound doorbell":               {doorbell, func([]byte, *store) {}, works},
		"wrong owner bit":              {doorbell, func(ring []byte, _ *store) { ring[0] ^= 0x80 }, ignored},
		"wrong register":               {doorbell, func(_ []byte, s *store) { s.offset = 0x10 }, ignored},
		"wrong width":                  {doorbell, func(_ []byte, s *store) { s.bytes = append(s.bytes, 0, 0, 0, 0) }, ignored},
		"swapped doorbell":             {doorbell, func(_ []byte, s *store) { s.bytes[1], s.bytes[2] = s.bytes[2], s.bytes[1] }, ignored},
		"no stamp on the next slot":    {doorbell, func(ring []byte, _ *store) { ring[stride+64] = 0 }, fails},
		"no stamp at the window's end": {doorbell, func(ring []byte, _ *store) { ring[stride+2048-64] = 0 }, fails},
		"no stamp beyond the window":   {doorbell, func(ring []byte, _ *store) { ring[stride+2048+64] = 0 }, works},
		"a stale slot looks owned":     {doorbell, func(ring []byte, _ *store) { ring[3*stride] ^= 0x80 }, fails},
		"a stamp left in place":        {doorbell, func(ring []byte, _ *store) { copy(ring[64:], "\xff\xff\xff\xff") }, fails},
		"a piece that crosses a line":  {doorbell, func(ring []byte, _ *store) { ring[35]++ }, fails},
		"unknown opcode":               {doorbell, func(ring []byte, _ *store) { ring[3] = 0x1f }, fails},
		"an inline read":               {doorbell, func(ring []byte, _ *store) { ring[3] = 0x10 }, fails},
		"unknown flags":                {doorbell, func(ring []byte, _ *store) { ring[8] = 0x0c }, fails},
		"shorter than its header":      {doorbell, func(ring []byte, _ *store) { ring[7] = 1 }, fails},
		"shorter than its payload":     {doorbell, func(ring []byte, _ *store) { ring[7]-- }, fails},
		"longer than its slot":         {doorbell, func(ring []byte, _ *store) { ring[7] = 17 }, fails},

		"sound burst":           {blueFlame, func([]byte, *store) {}, works},
		"wrong buffer":          {blueFlame, func(_ []byte, s *store) { s.offset ^= 256 }, fails},
		"wrong index":           {blueFlame, func(ring []byte, s *store) { ring[2], s.bytes[2] = 1, 1 }, fails},
		"wrong lap":             {blueFlame, func(ring []byte, s *store) { ring[0], s.bytes[0] = 0x80, 0x80 }, fails},
		"no queue pair":         {blueFlame, func(_ []byte, s *store) { clear(s.bytes[4:7]) }, ignored},
		"a line short":          {blueFlame, func(_ []byte, s *store) { s.bytes = s.bytes[:64] }, fails},
		"a line too many":       {blueFlame, func(ring []byte, s *store) { s.bytes = ring[:192] }, fails},
		"differs from the ring": {blueFlame, func(ring []byte, _ *store) { ring[40]++ }, fails},
	} {
		t.Run(name, func(t *testing.T) {
			adapter := &tap{Family: test.config}
			p := newPair(t, adapter, verbs.RC, false)
			adapter.spoil = func(s *store) { test.spoil(adapter.pinned[0], s) }
			got := ignored
			for _, completion := range p.send(verbs.SendRequest{Op: verbs.OpWrite, Remote: p.memory.Remote(0), Inline: make([]byte, 64)}) {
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
	adapter := &tap{Family: mlx4.New()}
	p := newPair(t, adapter, verbs.RC, false)
	adapter.spoil = func(*store) { clear(adapter.pinned[0][32:36]) }
	got := p.send(verbs.SendRequest{Op: verbs.OpWrite, Remote: p.memory.Remote(0), Segments: p.segments(0, 0)})
	require.Len(t, got, 1)
	assert.Equal(t, verbs.LocalProtectionError, got[0].Status)
}

func TestArming(t *testing.T) {
	adapter := &tap{Family: mlx4.New()}
	p := newPair(t, adapter, verbs.RC, false)
	expect := func(events int, why string) {
		t.Helper()
		require.Equal(t, events, adapter.events, why)
		adapter.events = 0
	}
	readEvent := func() {
		require.NoError(t, p.receives.Wait(t.Context()))
		p.drain(p.receives)
	}
	for range 3 { // the sequence number wraps
		require.NoError(t, p.receives.Arm())
		expect(0, "the queue is empty")
		p.deliver(1, 0)
		p.deliver(2, 0)
		expect(1, "one request gives one event")
		require.NoError(t, p.receives.Arm())
		p.deliver(3, 0)
		expect(0, "the last event has not been read")
		readEvent()

		p.deliver(4, 0)
		require.NoError(t, p.receives.ArmSolicited())
		p.deliver(5, 0)
		expect(0, "nothing was solicited")
		p.deliver(6, verbs.Solicited)
		expect(1, "that was solicited")
		readEvent()

		p.deliver(7, 0)
		require.NoError(t, p.receives.Arm())
		expect(1, "an entry came between the poll and the request")
		readEvent()

		p.deliver(8, verbs.Solicited)
		p.deliver(9, 0)
		require.NoError(t, p.receives.ArmSolicited())
		expect(1, "so did a solicited one")
		readEvent()
	}

	adapter.spoil = func(s *store) { s.bytes[7]++ }
	require.NoError(t, p.receives.Arm())
	adapter.spoil = nil
	p.deliver(10, 0)
	expect(0, "the doorbell differed from its record")
}

func TestFullCQIsNotOverwritten(t *testing.T) {
	p := newPair(t, mlx4.New(), verbs.RC, false)
	for range p.receives.Entries() {
		p.deliver(1, 0)
	}
	p.offer(2)
	p.send(verbs.SendRequest{Op: verbs.OpSend})
	assert.Error(t, p.receives.Wait(t.Context()), "the overflow is reported")
}
