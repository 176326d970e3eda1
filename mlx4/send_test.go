package mlx4

import (
	"bytes"
	"encoding/binary"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type request = driver.SendRequest

var doorbellStore = store{0, 0x14, []byte{0x0a, 0x0b, 0x0c, 0}}

func counting(length int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(i%200 + 1)
	}
	return data
}

func TestSendDescriptors(t *testing.T) {
	const rc, uc, ud, xrc, raw = uverbs.QPTypeRC, uverbs.QPTypeUC, uverbs.QPTypeUD, uverbs.QPTypeXRCSend, uverbs.QPTypeRawPacket
	to := &driver.Destination{Vector: driver.AddressVector{0: 0xa1, 31: 0xa2, 40: 0xa3, 42: 1, 2, 3, 4, 5, 6}, QP: 0x515253, QKey: 0x61626364}
	for name, test := range map[string]struct {
		kind    uverbs.QPType
		request request
		want    string
	}{
		"empty send": {rc, request{Op: driver.OpSend, Immediate: 7}, "0000000a 00000001 00000000 00000000"},
		"every flag": {rc, request{Op: driver.OpSend, Flags: driver.Signaled | driver.Solicited | driver.Fence, Segments: oneSegment},
			"0000000a 00000042 0000000e 00000000" + oneSegmentHex},
		"immediate":  {rc, request{Op: driver.OpSendImmediate, Immediate: 0x01020304}, "0000000b 00000001 00000000 01020304"},
		"invalidate": {rc, request{Op: driver.OpSendInvalidate, Invalidate: 0x01020304}, "00000001 00000001 00000000 01020304"},
		"empty segment": {rc, request{Op: driver.OpSend, Segments: []driver.Segment{{Address: 2, Key: 1}, oneSegment[0]}},
			"0000000a 00000003 00000000 00000000  80000000 00000001 0000000000000002" + oneSegmentHex},
		"write": {uc, request{Op: driver.OpWrite, Remote: someRemote, Segments: oneSegment},
			"00000008 00000003 00000000 00000000" + someRemoteHex + oneSegmentHex},
		"inline write with immediate": {rc, request{Op: driver.OpWriteImmediate, Immediate: 9, Remote: someRemote, Inline: counting(5)},
			"00000009 00000003 00000000 00000009" + someRemoteHex + "80000005 01020304 05"},
		"read": {rc, request{Op: driver.OpRead, Remote: someRemote, Segments: oneSegment},
			"00000010 00000003 00000000 00000000" + someRemoteHex + oneSegmentHex},
		"compare and swap": {rc, request{Op: driver.OpCompareSwap, Remote: someRemote, Compare: 1, Swap: 2, Add: 3, Segments: oneSegment},
			"00000011 00000004 00000000 00000000" + someRemoteHex + "0000000000000002 0000000000000001" + oneSegmentHex},
		"fetch and add": {rc, request{Op: driver.OpFetchAdd, Remote: someRemote, Compare: 1, Swap: 2, Add: 3, Segments: oneSegment},
			"00000012 00000004 00000000 00000000" + someRemoteHex + "0000000000000003 0000000000000000" + oneSegmentHex},
		"datagram": {ud, request{Op: driver.OpSend, To: to, Segments: oneSegment}, `0000000a 00000005 00000000 00000000
			a1000000 00000000 00000000 00000000  00000000 00000000 00000000 000000a2
			00515253 61626364 a300 010203040506` + oneSegmentHex},
		"XRC": {xrc, request{Op: driver.OpSend, Flags: driver.Signaled, RemoteSRQ: 0x717273}, "0000000a 00000001 7172730c 00000000"},
		"inline frame": {raw, request{Op: driver.OpSend, Inline: counting(8)},
			"0000000a 00000002 01020002 03040506  80000008 01020304 05060708"},
		"frame with a destination": {raw, request{Op: driver.OpSend, To: to, Segments: oneSegment},
			"0000000a 00000002 01020002 03040506" + oneSegmentHex},
		"frame for the wire": {raw, request{Op: driver.OpSend, Segments: oneSegment}, "0000000a 00000002 00000002 00000000" + oneSegmentHex},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t)
			k.bfRegSize, k.linkLayer = 0, uverbs.LinkEthernet
			q := k.open().newQP(qpRequest(test.kind, k.newCQ(1)))
			mustSend(t, q, test.request)
			want := unhex(t, test.want)
			assert.Equal(t, want, q.send.Slot(0)[:len(want)])
			assert.Equal(t, []store{doorbellStore}, k.takeStores())
		})
	}
}

func TestSignalAll(t *testing.T) {
	k := newKernel(t).open()
	create := qpRequest(uverbs.QPTypeRC, k.newCQ(1))
	create.SQSigAll = 1
	q := k.newQP(create)
	mustSend(t, q, request{Op: driver.OpSend})
	assert.Equal(t, unhex(t, "0000000c"), q.send.Slot(0)[8:12])
}

// Each stride's largest inline message must fit, and be countable.
func TestInlinePiecesStayInTheirLines(t *testing.T) {
	for kind, header := range map[uverbs.QPType]int{uverbs.QPTypeRC: 32, uverbs.QPTypeUD: 64, uverbs.QPTypeRawPacket: 16} {
		for inline := uint32(16); inline <= 512; inline *= 2 {
			k := newKernel(t).open()
			c := k.newCQ(1)
			create := qpRequest(kind, c)
			create.MaxInlineData = inline
			q := k.newQP(create)
			send := request{Op: driver.OpSend, To: &driver.Destination{}}
			if kind == uverbs.QPTypeRC {
				send.Op = driver.OpWrite
			}
			for index := range q.Caps().MaxInlineData {
				send.Inline = counting(int(index) + 1)
				mustSend(t, q, send)
				slot, got, offset := q.send.Slot(index), []byte(nil), header
				for len(got) < len(send.Inline) {
					length := int(binary.BigEndian.Uint32(slot[offset:]) - 1<<31)
					require.LessOrEqual(t, offset%64+4+length, 64)
					got, offset = append(got, slot[offset+4:][:length]...), offset+4+length
				}
				require.Equal(t, send.Inline, got)
				require.Equal(t, (offset+15)/16, int(slot[7]))
				require.Less(t, int(slot[7]), 64)
				c.write(sent(q, index))
				c.drain()
			}
		}
	}
}

func TestOwnershipAndStampsOverManyLaps(t *testing.T) {
	for _, inline := range []uint32{28, 88, 208, 912} {
		k := newKernel(t).open()
		c := k.newCQ(1)
		create := qpRequest(uverbs.QPTypeRC, c)
		create.MaxInlineData = inline
		q := k.newQP(create)
		owned := func(index uint32) bool { return uint32(q.send.Slot(index)[0]>>7) == index/q.send.Slots%2 }

		for head := uint32(0); head < 5*q.send.Slots; {
			for ahead := head; ahead <= head+2048/q.send.Stride; ahead++ {
				require.False(t, owned(ahead))
				for offset := 64; offset < int(q.send.Stride); offset += 64 {
					require.Equal(t, unhex(t, "ffffffff"), q.send.Slot(ahead)[offset:][:4], "WQE %d, offset %d", ahead, offset)
				}
			}
			batch := slices.Repeat([]request{{Op: driver.OpSend, Inline: counting(int(inline - head*37%inline))}}, int(head%3+1))
			mustSend(t, q, batch...)
			for range batch {
				require.True(t, owned(head))
				head++
			}
			c.write(sent(q, head-1))
			c.drain()
		}
	}
}

func TestWhatGoesByBlueFlame(t *testing.T) {
	small := request{Op: driver.OpSend, Inline: counting(1)}
	for name, test := range map[string]struct {
		requests []request
		burst    int // 0 for the doorbell
	}{
		"inline":          {[]request{small}, 64},
		"a full line":     {[]request{{Op: driver.OpSend, Inline: counting(44)}}, 64},
		"two lines":       {[]request{{Op: driver.OpSend, Inline: counting(45)}}, 128},
		"a full buffer":   {[]request{{Op: driver.OpSend, Inline: counting(224)}}, 256},
		"beyond a buffer": {[]request{{Op: driver.OpSend, Inline: counting(225)}}, 0},
		"read":            {[]request{{Op: driver.OpRead, Segments: oneSegment}}, 64},
		"empty write":     {[]request{{Op: driver.OpWriteImmediate}}, 64},
		"empty send":      {[]request{{Op: driver.OpSendImmediate}}, 0},
		"gathering write": {[]request{{Op: driver.OpWrite, Segments: oneSegment}}, 0},
		"atomic":          {[]request{{Op: driver.OpFetchAdd, Segments: oneSegment}}, 0},
		"a chain":         {[]request{small, small}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t).open()
			create := qpRequest(uverbs.QPTypeRC, k.newCQ(1))
			create.MaxInlineData = 256
			q := k.newQP(create)
			mustSend(t, q, test.requests...)
			want := doorbellStore
			if test.burst > 0 {
				want = store{1, 0, q.send.Slot(0)[:test.burst]}
			}
			assert.Equal(t, []store{want}, k.takeStores())
		})
	}
}

func TestBlueFlameNamesItsWQEAndAlternates(t *testing.T) {
	k, first, c := newRC(t)
	second := k.newQP(qpRequest(uverbs.QPTypeRC, c))
	small := request{Op: driver.OpSend, Inline: counting(1)}
	for _, q := range []*qp{first, second, first} {
		mustSend(t, q, small)
	}
	var got []store
	for _, s := range k.takeStores() {
		got = append(got, store{s.page, s.offset, s.bytes[:8]})
	}
	assert.Equal(t, []store{
		{1, 0, unhex(t, "0000000a 0a0b0c02")}, {1, 256, unhex(t, "0000000a 0a0b0d02")}, {1, 0, unhex(t, "0000010a 0a0b0c02")},
	}, got)

	require.True(t, k.device.blueFlame.acquire(line))
	mustSend(t, first, small)
	assert.Equal(t, []store{doorbellStore}, k.takeStores(), "a busy register is not waited for")
}

func TestDoorbellStandsInForBlueFlame(t *testing.T) {
	for name, spoil := range map[string]func(*kernel){
		"not offered":    func(k *kernel) { k.bfRegSize = 0 },
		"not mapped":     func(k *kernel) { k.refusePage[1] = syscall.EAGAIN },
		"of an odd size": func(k *kernel) { k.bfRegSize = 200 },
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t)
			spoil(k)
			mustSend(t, k.open().newQP(qpRequest(uverbs.QPTypeRC, k.newCQ(1))), request{Op: driver.OpRead})
			assert.Equal(t, []store{doorbellStore}, k.takeStores())
		})
	}
}

func TestChainStopsAtTheRequestThatFails(t *testing.T) {
	good := request{Op: driver.OpSend, Segments: oneSegment}
	for name, test := range map[string]struct {
		before int
		bad    request
		want   error
	}{
		"full":        {38, good, driver.ErrQueueFull},
		"2 GiB":       {2, request{Op: driver.OpSend, Segments: hugeSegment}, driver.ErrInvalid},
		"a wide read": {2, request{Op: driver.OpRead, Segments: slices.Repeat(oneSegment, 31)}, driver.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t).open()
			create := qpRequest(uverbs.QPTypeRC, k.newCQ(1))
			create.MaxSendWR, create.MaxSendSGE = 16, 32
			q := k.newQP(create)
			before := min(test.before, int(q.Caps().MaxSendWR))
			posted, err := q.PostSend(append(slices.Repeat([]request{good}, before), test.bad, good))
			require.ErrorIs(t, err, test.want)
			assert.Equal(t, before, posted)
			assert.Equal(t, []store{doorbellStore}, k.takeStores())

			ring := bytes.Clone(q.memory.Rings)
			posted, err = q.PostSend([]request{test.bad})
			require.ErrorIs(t, err, test.want)
			assert.Zero(t, posted)
			assert.Equal(t, ring, q.memory.Rings)
			assert.Empty(t, k.takeStores())
		})
	}
}

func TestAddressVectors(t *testing.T) {
	global := uverbs.AHAttr{
		PortNum: 2, SL: 5, DLID: 0x1234, SrcPathBits: 3, StaticRate: 2,
		IsGlobal: 1, DGID: [16]byte{0: 0xfe, 15: 1}, SGIDIndex: 7, HopLimit: 64, TrafficClass: 0xab, FlowLabel: 0xcdef1,
	}
	local, multicast := global, global
	local.IsGlobal, local.StaticRate, multicast.DGID[0] = 0, 0, 0xff
	mac := [6]byte{1, 2, 3, 4, 5, 6}
	const gid, noReceiver = "fe000000000000000000000000000001", "00000000 00000000"

	k := newKernel(t).open()
	pd, err := k.device.AllocPD()
	require.NoError(t, err)
	for want, path := range map[string]driver.Path{
		"020000d1 00031234 00000000 50000000 00000000000000000000000000000000" + noReceiver + "0000 000000000000": {AHAttr: local},
		"020000d1 00831234 00070740 5abcdef1" + gid + noReceiver + "0000 000000000000":                            {AHAttr: global},
		"020000d1 00800000 00070740 aabcdef1" + gid + noReceiver + "0000 010203040506":                            {AHAttr: global, Ethernet: true, DestMAC: mac, VLAN: 9},
		"220000d1 00800000 00070740 aabcdef1" + gid + noReceiver + "a009 010203040506":                            {AHAttr: global, Ethernet: true, DestMAC: mac, VLAN: 9, Tagged: true},
		"020000d1 0080c000 00070740 aabcdef1 ff" + gid[2:] + noReceiver + "0000 010203040506":                     {AHAttr: multicast, Ethernet: true, DestMAC: mac},
	} {
		ah, err := k.device.CreateAH(pd, path)
		require.NoError(t, err)
		assert.Equal(t, driver.AH{Vector: driver.AddressVector(unhex(t, want))}, ah)
	}
	_, err = k.device.CreateAH(pd, driver.Path{AHAttr: local, Ethernet: true})
	assert.ErrorIs(t, err, driver.ErrInvalid)
}

// cycle returns a function that posts a 64-byte inline send and polls its entry.
func cycle(tb testing.TB) func() {
	k := newKernel(tb)
	k.silent = true
	c := k.open().newCQ(63)
	q := k.newQP(qpRequest(uverbs.QPTypeRC, c))
	requests := []request{{Op: driver.OpSend, Flags: driver.Signaled, Inline: counting(64)}}
	completions := make([]driver.Completion, 1)
	for range c.ring.Slots {
		c.write(sent(q, 0).with(31, 0xca))
	}
	return func() {
		index := q.send.Head
		if _, err := q.PostSend(requests); err != nil {
			tb.Fatal(err)
		}
		entry := c.ring.entry(index)
		entry.Index = mlx.Big16(uint16(index))
		entry.Kind ^= cqeOddLap
		if count, err := c.Poll(completions); count != 1 {
			tb.Fatal(count, err)
		}
	}
}

func TestPostAndPollAllocateNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(200, cycle(t)))
}

func BenchmarkInlineSend(b *testing.B) {
	b.ReportAllocs()
	for run := cycle(b); b.Loop(); {
		run()
	}
}
