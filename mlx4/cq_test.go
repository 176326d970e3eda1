package mlx4

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// busyCQE has something in every field.
func busyCQE(t *testing.T, last byte) rawCQE {
	return rawCQE(unhex(t, "200a0b0c 010203c4 85515253 b0006162 10400004 00000123 0000 0000 00 7172 00")).with(31, last)
}

func TestCompletionFields(t *testing.T) {
	type completion = driver.Completion
	arrival := func(c completion) completion {
		c.Length, c.SourceQP, c.PathBits, c.HasGRH = 0x123, 0x515253, 5, true
		c.SourceLID, c.ServiceLevel, c.PKeyIndex = 0x6162, 0xb, 0x44
		return c
	}
	for last, want := range map[byte]completion{
		0x4a: {Kind: driver.Sent},
		0x41: {Kind: driver.Sent},
		0x4b: {Kind: driver.Sent, HasImmediate: true},
		0x48: {Kind: driver.Written},
		0x49: {Kind: driver.Written, HasImmediate: true},
		0x50: {Kind: driver.Read, Length: 0x123},
		0x51: {Kind: driver.CompareSwapped, Length: 8},
		0x52: {Kind: driver.FetchAdded, Length: 8},
		0x58: {Kind: driver.Bound},
		0x5b: {Kind: driver.LocalInvalidated},
		0x00: arrival(completion{Kind: driver.ReceivedWrite, Immediate: 0x010203c4, HasImmediate: true}),
		0x01: arrival(completion{Kind: driver.Received}),
		0x02: arrival(completion{Kind: driver.Received, Immediate: 0x010203c4, HasImmediate: true}),
		0x03: arrival(completion{Kind: driver.Received, Invalidated: 0x010203c4, HasInvalidated: true}),
	} {
		_, q, c := newRC(t)
		mustSend(t, q, request{ID: 7})
		mustReceive(t, q, 7)
		c.write(busyCQE(t, last))
		want.ID, want.QP = 7, firstQP
		got := []completion{{Timestamp: 1, HasInvalidated: true}} // nothing stale may stay
		_, err := c.Poll(got)
		require.NoError(t, err)
		assert.Equal(t, want, got[0], "opcode %#x", last)
	}
}

func TestFieldsThatDependOnThePort(t *testing.T) {
	const ib, ethernet, both = uverbs.LinkInfiniBand, uverbs.LinkEthernet, 1<<18 | 1<<26
	for _, test := range []struct {
		kind         uverbs.QPType
		linkLayer    uint8
		capFlags     uint32
		serviceLevel uint8
		checksums    bool
	}{
		{uverbs.QPTypeUD, ib, both, 11, true},
		{uverbs.QPTypeUD, ib, 1 << 26, 11, false},
		{uverbs.QPTypeUD, ethernet, both, 5, false},
		{uverbs.QPTypeRawPacket, ethernet, both, 5, true},
		{uverbs.QPTypeRawPacket, ethernet, 1 << 18, 5, false},
		{uverbs.QPTypeRC, ib, both, 11, false},
	} {
		k := newKernel(t)
		k.linkLayer, k.capFlags = test.linkLayer, test.capFlags
		c := k.open().newCQ(3)
		mustReceive(t, k.newQP(qpRequest(test.kind, c)), 1, 2)
		c.write(busyCQE(t, 1), busyCQE(t, 1).with(19, 0))
		got := c.drain()
		assert.Equal(t, test.serviceLevel, got[0].ServiceLevel, "%+v", test)
		assert.Equal(t, test.checksums, got[0].ChecksumOK, "%+v", test)
		assert.False(t, got[1].ChecksumOK, "%+v", test)
	}
}

func TestTimestamps(t *testing.T) {
	k := newKernel(t).open()
	c := k.createCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 2}, Timestamps: true})
	assert.EqualValues(t, 3, uverbs.View[uverbs.ExCreateCQRequest](k.requests[uverbs.CmdExCreateCQ][0]).CQE)
	mustReceive(t, k.newQP(qpRequest(uverbs.QPTypeUD, c)), 1)
	c.write(busyCQE(t, 1))
	got := c.drain()[0]
	assert.Equal(t, uint64(0xb00061627172), got.Timestamp)
	assert.Zero(t, got.SourceLID)
	assert.Zero(t, got.ServiceLevel)
}

func TestSyndromes(t *testing.T) {
	// The statuses are numbered as in <infiniband/verbs.h>.
	want := map[byte]driver.Status{
		0x01: 1, 0x02: 2, 0x04: 4, 0x05: 5, 0x06: 6, 0x10: 7, 0x11: 8, 0x12: 9, 0x13: 10, 0x14: 11, 0x15: 12, 0x16: 13, 0x22: 16,
	}
	_, q, c := newRC(t)
	for syndrome := range uint32(256) {
		status, named := want[byte(syndrome)]
		if !named {
			status = driver.GeneralError
		}
		mustSend(t, q, request{ID: 1})
		mustReceive(t, q, 2)
		c.write(sent(q, syndrome).with(26, 0x77, byte(syndrome), 0, 0, 0, 0x5e), received(q, 0).with(26, 0x78, byte(syndrome), 0, 0, 0, 0x1e))
		require.Equal(t, []driver.Completion{
			{ID: 1, QP: firstQP, Status: status, VendorError: 0x77}, {ID: 2, QP: firstQP, Status: status, VendorError: 0x78},
		}, c.drain())
	}
}

func TestEveryCQESizeOverManyLaps(t *testing.T) {
	for _, test := range []struct{ abi, announced, stride int }{{3, 64, 32}, {4, 32, 32}, {4, 64, 64}, {4, 128, 128}, {4, 256, 256}} {
		k := newKernel(t)
		k.abi, k.cqeStride = test.abi, uint32(test.announced)
		c := k.open().newCQ(2)
		require.Equal(t, mlx.Shape{Slots: 4, Stride: uint32(test.stride)}, c.ring.Shape)
		q := k.newQP(qpRequest(uverbs.QPTypeRC, c))
		for id := range driver.RequestID(20) {
			require.Empty(t, c.drain())
			mustReceive(t, q, id)
			c.write(received(q, 0))
			require.Equal(t, []driver.RequestID{id}, c.drainIDs())
			require.EqualValues(t, id+1, binary.BigEndian.Uint32(recordOf(c.memory)))
		}
	}
}

func TestCountersWrap(t *testing.T) {
	for _, start := range []uint32{1<<16 - 128, 1<<24 - 128, 1<<32 - 128} {
		_, q, c := newRC(t)
		q.send.Head, q.send.Tail, q.recv.Head, q.recv.Tail, c.consumed, c.produced = start, start, start, start, start, start
		for index := start; index != start+300; index += 3 {
			id := driver.RequestID(index)
			mustSend(t, q, request{}, request{}, request{ID: id})
			mustReceive(t, q, 1, 2, 3)
			c.write(sent(q, index+2), received(q, 0), received(q, 0), received(q, 0))
			require.Equal(t, []driver.RequestID{id, 1, 2, 3}, c.drainIDs())
			require.Equal(t, 23, q.send.Room(), "one entry retires the unsignalled sends before it")
			require.Equal(t, (index+3)%(1<<16), binary.BigEndian.Uint32(recordOf(q.memory)))
			require.Equal(t, c.produced%(1<<24), binary.BigEndian.Uint32(recordOf(c.memory)))
		}
	}
}

func TestEntriesThatMakeNoSense(t *testing.T) {
	k := newKernel(t).open()
	c, other := k.newCQ(7), k.newCQ(7)
	q := k.newQP(qpRequest(uverbs.QPTypeRC, c))
	s, create := newShared(k, c)
	sharing := k.newQP(create)
	create = qpRequest(uverbs.QPTypeRC, c)
	create.SendCQ = other.cq
	split := k.newQP(create)
	xrcSender := k.newQP(qpRequest(uverbs.QPTypeXRCSend, c))
	gone := k.createQP(qpRequest(uverbs.QPTypeRC, c))
	mustSend(t, gone, request{}, request{})
	c.write(sent(gone, 0))
	c.drain()
	require.NoError(t, gone.Destroy())

	mustSend(t, q, request{ID: 1}, request{ID: 2})
	mustSend(t, split, request{})
	mustReceive(t, s, 3)
	for _, test := range []struct {
		entry rawCQE
		want  string
	}{
		{sent(gone, 1), "does not complete here"},
		{entryFor(0x123, 0, 0x4a), "QP 0x123, send 0"},
		{sent(split, 0), "does not complete here"},
		{entryFor(0x800001, 0, 0x01), "XRC SRQ"},
		{sent(q, 2), "outstanding"},
		{sent(q, 0xffff), "outstanding"},
		{received(q, 0), "outstanding"},
		{received(xrcSender, 0), "outstanding"},
		{received(sharing, 1), "outstanding"},
		{received(sharing, 0xffff), "outstanding"},
		{sent(q, 0).with(31, 0x5f), "opcode is unknown"},
		{received(sharing, 0).with(31, 0x16), "opcode is unknown"},
	} {
		mustReceive(t, split, 9)
		c.write(received(split, 0), test.entry)
		count, err := c.Poll(make([]driver.Completion, 4))
		require.ErrorIs(t, err, driver.ErrBadCompletion)
		require.ErrorContains(t, err, test.want)
		require.Equal(t, 1, count, "the entry before it counts")
	}
	c.write(sent(q, 0), sent(q, 1), received(sharing, 0))
	assert.Equal(t, []driver.RequestID{1, 2, 3}, c.drainIDs())
}

func FuzzPoll(f *testing.F) {
	for _, entry := range []rawCQE{entryFor(firstQP, 1, 0x4a), entryFor(firstQP, 0, 0x01), entryFor(firstQP+1, 1, 0x1e), {}} {
		f.Add(bytes.Repeat(entry[:], 4))
	}
	f.Fuzz(func(t *testing.T, ring []byte) {
		k := newKernel(t)
		k.cqeStride = 32
		c := k.open().newCQ(7)
		s, create := newShared(k, c)
		q := k.newQP(qpRequest(uverbs.QPTypeRC, c))
		k.newQP(create)
		mustSend(t, q, request{ID: 1}, request{ID: 2})
		mustReceive(t, q, 3, 4)
		mustReceive(t, s, 5, 6)
		outstanding := map[driver.RequestID]bool{1: true, 2: true, 3: true, 4: true, 5: true, 6: true}

		copy(c.ring.Memory, ring)
		for range 6 { // the rest is for the cleaning
			var got [1]driver.Completion
			if count, _ := c.Poll(got[:]); count > 0 {
				require.True(t, outstanding[got[0].ID], "request %d is not outstanding", got[0].ID)
				delete(outstanding, got[0].ID)
			}
		}
	})
}

func TestArming(t *testing.T) {
	k, q, c := newRC(t)
	arm := func(solicitedOnly bool, command string) {
		require.NoError(t, c.Arm(solicitedOnly))
		assert.Equal(t, []store{{0, 0x20, unhex(t, command+"0000c1 00000001")}}, k.takeStores())
		assert.Equal(t, unhex(t, "00000001"+command+"000001"), recordOf(c.memory))
	}
	mustReceive(t, q, 1)
	c.write(received(q, 0))
	c.drain()
	arm(true, "11")
	arm(false, "12")
	for _, command := range []string{"22", "32", "02", "12"} {
		c.EventRead()
		arm(false, command)
	}
}

// startAt passes so many entries through the CQ.
func (c *testCQ) startAt(q *qp, index int) {
	for range index {
		mustReceive(c.t, q, 0)
		c.write(received(q, 0))
		c.drain()
	}
}

func TestResetDropsOnlyItsOwnEntries(t *testing.T) {
	for start := range 16 {
		k := newKernel(t).open()
		c := k.newCQ(7)
		going, staying := k.newQP(qpRequest(uverbs.QPTypeRC, c)), k.newQP(qpRequest(uverbs.QPTypeRC, c))
		fresh := bytes.Clone(going.send.Slot(0)[:8])
		c.startAt(staying, start)
		mustReceive(t, going, 0, 0)
		mustSend(t, going, request{})
		mustReceive(t, staying, 1, 2, 3, 4)
		mark := func(length byte) rawCQE { return received(staying, 0).with(23, length) }
		c.write(mark(1), received(going, 0), mark(2), sent(going, 0), received(going, 0), mark(3))

		require.NoError(t, going.Modify(moveTo(uverbs.QPReset)))
		assert.EqualValues(t, start+3, binary.BigEndian.Uint32(recordOf(c.memory)))
		assert.Zero(t, going.memory.Record[mlx.ReceivesPosted])
		c.write(mark(4))
		got := c.drain()
		require.Len(t, got, 4)
		for i, completion := range got {
			assert.EqualValues(t, i+1, completion.Length)
		}

		require.NoError(t, going.Modify(moveTo(uverbs.QPInit)))
		assert.Equal(t, fresh[:4], going.send.Slot(0)[:4])
		mustSend(t, going, request{ID: 5})
		c.write(sent(going, 0))
		assert.Equal(t, []driver.RequestID{5}, c.drainIDs())
	}
}

func TestDestroyCleansBothCQs(t *testing.T) {
	k := newKernel(t).open()
	sends, receives := k.newCQ(3), k.newCQ(3)
	create := qpRequest(uverbs.QPTypeRC, receives)
	create.SendCQ = sends.cq
	q := k.createQP(create)
	mustSend(t, q, request{})
	mustReceive(t, q, 1)
	sends.write(sent(q, 0))
	receives.write(received(q, 0))
	require.NoError(t, q.Destroy())
	assert.Empty(t, sends.drain())
	assert.Empty(t, receives.drain())
}

// onResize plays the adapter: it ends the old ring with last, and makes a lap of
// the new one look unwritten.
func (c *testCQ) onResize(k *kernel, slots uint32, last ...rawCQE) {
	k.before = func(cmd uverbs.Command, private uverbs.Private) {
		if cmd != uverbs.CmdResizeCQ {
			return
		}
		c.write(last...)
		memory := k.blocks[binary.NativeEndian.Uint64(private.Request)]
		for i := range slots {
			if index := c.consumed + 1 + i; index&slots == 0 {
				memory[index%slots*64+63] = 0x80
			}
		}
	}
}

func TestResizeKeepsPendingEntries(t *testing.T) {
	for _, entries := range []int{3, 31} {
		for start := range 40 {
			t.Run(fmt.Sprint(entries, start), func(t *testing.T) {
				k := newKernel(t).open()
				c := k.newCQ(7)
				q := k.newQP(qpRequest(uverbs.QPTypeRC, c))
				c.startAt(q, start)
				mustSend(t, q, request{ID: 1}, request{ID: 2}, request{ID: 3})
				c.write(sent(q, 0))
				c.onResize(k, uint32(entries+1), sent(q, 1), entryFor(0, 0, 0x16))

				require.NoError(t, c.Resize(entries))
				assert.Equal(t, entries, c.Entries())
				assert.EqualValues(t, start+1, binary.BigEndian.Uint32(recordOf(c.memory)))
				c.write(sent(q, 2))
				assert.Equal(t, []driver.RequestID{1, 2, 3}, c.drainIDs())
			})
		}
	}
}

func TestResizesThatDoNotHappen(t *testing.T) {
	k, q, c := newRC(t)
	mustReceive(t, q, 1, 2)
	c.write(received(q, 0), received(q, 0))
	require.NoError(t, c.Resize(40), "the ring has that size already")
	require.ErrorIs(t, c.Resize(1), driver.ErrInvalid)
	assert.NotContains(t, k.requests, uverbs.CmdResizeCQ)

	c.onResize(k, 4)
	assert.ErrorIs(t, c.Resize(3), driver.ErrBadCompletion, "there is no marker")
}
