package rsocket

import (
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func validHello() Hello {
	return Hello{
		Credits: 0x0180,
		Table:   Buffer{Address: 0x1122334455667788, Key: 0xa1a2a3a4, Length: 2},
		First:   Buffer{Address: 0x99aabbccddeeff00, Key: 0xb1b2b3b4, Length: 0x10000},
	}
}

// Peers of other releases depend on these bytes.
func TestWireBytes(t *testing.T) {
	const base = "01 02 0180 00000000  1122334455667788 a1a2a3a4 00000002  99aabbccddeeff00 b1b2b3b4 00010000"
	hello := validHello()
	assert.Equal(t, strings.ReplaceAll(base, " ", ""), hex.EncodeToString(hello.Marshal()))
	hello.Extension = Extension{Version: 1, SlotSize: 256, TCP: true}
	assert.Equal(t, strings.ReplaceAll(base+"7274726b 01 01 0100 0000000000000000", " ", ""), hex.EncodeToString(hello.Marshal()))

	assert.Equal(t, []Message{0x00000005, 0x80000030, 0xe0000000, 0xe0000002, 0xe0000004, 0xe0000005},
		[]Message{Data(5), grant(48), Disconnect, Shutdown, Recall, Returned})
	owing := Receiver{credits: 20, limit: 20, received: 3}
	assert.Equal(t, []Message{0x20600005, 0x00000005}, []Message{owing.Announce(5), owing.Announce(5)})
	assert.Equal(t, "rcon\x02", string(RefusedMemlock.Marshal()))
}

func TestHelloSurvivesEncodingAndPadding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		hello := Hello{
			BigEndian: random.IntN(2) == 0,
			Credits:   1 + uint16(random.IntN(math.MaxUint16)),
			Table:     Buffer{random.Uint64() >> 1, random.Uint32(), 2 + random.Uint32()>>1},
			Mappings:  random.IntN(MaxMappings + 1),
			First:     Buffer{random.Uint64() >> 1, random.Uint32(), 1 + random.Uint32()>>1},
		}
		if version := uint8(random.IntN(3)); version > 0 {
			hello.Extension = Extension{version, uint16(random.Uint32()), random.IntN(2) == 0, Sharing(random.IntN(3)), Ticket{1, 7: version}}
		}
		parsed, err := ParseHello(append(hello.Marshal(), make([]byte, random.IntN(150))...))
		require.NoError(t, err)
		require.Equal(t, hello, parsed)
	}
}

func TestSharingFlags(t *testing.T) {
	hello := Hello{Credits: 1, Table: Buffer{1, 1, 2}, First: Buffer{1, 1, 1}, Extension: Extension{Version: 1}}
	for flags, want := range map[byte]Sharing{1: Exclusive, 2: SharedSocket, 4: ReusedPort, 2 | 4: ReusedPort, 8: Exclusive} {
		raw := hello.Marshal()
		raw[extensionFlagsAt] = flags
		parsed, err := ParseHello(raw)
		require.NoError(t, err)
		assert.Equal(t, want, parsed.Extension.Sharing, flags)
	}
}

func TestBadHelloNamesItsFault(t *testing.T) {
	spoiled := func(spoil func(*Hello)) []byte {
		hello := validHello()
		spoil(&hello)
		return hello.Marshal()
	}
	for fault, raw := range map[string][]byte{
		"has 0 bytes":                   nil,
		"has 39 bytes":                  validHello().Marshal()[:39],
		"version 0":                     make([]byte, 56),
		"no credits":                    spoiled(func(h *Hello) { h.Credits = 0 }),
		"table of 1 entries":            spoiled(func(h *Hello) { h.Table.Length = 1 }),
		"table in its private data of":  spoiled(func(h *Hello) { h.Table.Address = math.MaxUint64 - 31 }),
		"buffer in its private data of": spoiled(func(h *Hello) { h.First.Address = math.MaxUint64 - 5 }),
		"is empty":                      spoiled(func(h *Hello) { h.First.Length = 0 }),
	} {
		_, err := ParseHello(raw)
		require.ErrorIs(t, err, syscall.EPROTO)
		assert.ErrorContains(t, err, fault)
	}
}

func TestRefusal(t *testing.T) {
	assert.Equal(t, RefusedMemlock, ParseRefusal(append(RefusedMemlock.Marshal(), 0, 0)))
	for _, foreign := range []string{"", "rcon", "\x02\x02\x02\x02\x02"} {
		assert.Equal(t, RefusedSilently, ParseRefusal([]byte(foreign)))
	}
}

func TestSenderLeavesCRoomForControlMessages(t *testing.T) {
	for credits, usable := range map[uint16]int{1: 1, 16: 9, 384: 376} {
		hello := validHello()
		hello.Credits = credits
		sender, sent := NewSender(hello), 0
		for ; sender.Room() > 0; sent++ {
			sender.Take(1)
		}
		assert.Equal(t, usable, sent, "of %d credits", credits)
	}
}

func TestSenderIgnoresTheStrayBitOfC(t *testing.T) {
	sender := NewSender(validHello())
	sender.Take(1)
	require.NoError(t, sender.Grant(grant(0x181)|1<<16, 0, nil))
	assert.EqualValues(t, 0x181, sender.limit)
}

func TestReceiverEnforcesItsCredits(t *testing.T) {
	receiver := NewReceiver(Window{Bytes: make([]byte, 100)}, 3)
	for range 3 {
		_, err := receiver.Arrive(Data(1), 1)
		require.NoError(t, err)
	}
	_, err := receiver.Arrive(Data(1), 1)
	require.ErrorContains(t, err, "in excess of its credits")
}

func TestDescriptorsFollowThePeersTableAndByteOrder(t *testing.T) {
	receiver := NewReceiver(Window{Bytes: make([]byte, 8), Address: 0x1000, Key: 7}, 100)
	receiver.Meet(Hello{BigEndian: true, Table: Buffer{Address: 0x500, Key: 9, Length: 3}})
	scratch := make([]byte, TableSize)
	for _, want := range []struct {
		entry      uint64
		descriptor string
	}{
		{0x510, "00000000000010040000000700000004"},
		{0x520, "00000000000010000000000700000004"},
		{0x500, "00000000000010040000000700000004"},
	} {
		require.True(t, receiver.UpdateDue())
		update := receiver.Update(scratch)
		assert.Equal(t, Buffer{Address: want.entry, Key: 9, Length: DescriptorSize}, update.Entry)
		assert.Equal(t, want.descriptor, hex.EncodeToString(scratch[update.Offset:][:DescriptorSize]))

		_, err := receiver.Arrive(Data(4), 4)
		require.NoError(t, err)
		receiver.Consume(4)
	}
}
