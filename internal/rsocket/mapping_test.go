package rsocket

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMappingOnTheWire(t *testing.T) {
	raw := make([]byte, MappingSize)
	Mapping{1, Buffer{2, 3, 4}}.Encode(raw, binary.BigEndian)
	assert.Equal(t, "0000000000000001"+"0000000000000002"+"00000003"+"00000004", hex.EncodeToString(raw))

	for count, entries := range map[byte]uint32{0: 0, 128: 128, 129: 256, 255: 32512} {
		raw := validHello().Marshal()
		raw[mappingsAt] = count
		hello, err := ParseHello(raw)
		require.NoError(t, err)
		assert.Equal(t, Buffer{hello.Table.Address + 32, hello.Table.Key, entries}, hello.MappingTable())

		raw[flagsAt] &^= flagIOMapSize
		hello, err = ParseHello(raw)
		require.NoError(t, err)
		assert.Zero(t, hello.Mappings)
	}
}

func (t *Targets) add(entry int, m Mapping) error {
	table := make([]byte, 2*MappingSize)
	m.Encode(table[entry%2*MappingSize:], binary.LittleEndian)
	return t.Add(entry, table)
}

func TestBadMappingNamesItsFault(t *testing.T) {
	var targets Targets
	for fault, err := range map[string]error{
		"entry 2 of a table of 2": targets.add(2, Mapping{0, Buffer{Length: 1}}),
		"is empty":                targets.add(0, Mapping{}),
		"overflows":               targets.add(0, Mapping{0, Buffer{Address: math.MaxUint64, Length: 1}}),
		"at offset -1":            targets.add(0, Mapping{-1, Buffer{Length: 2}}),
		"outside the offsets":     targets.add(0, Mapping{math.MaxInt64, Buffer{Length: 1}}),
	} {
		require.ErrorIs(t, err, syscall.EPROTO, fault)
		require.ErrorContains(t, err, fault)
	}
	assert.Empty(t, targets)
}

func TestNewestMappingWins(t *testing.T) {
	var targets Targets
	require.NoError(t, targets.add(0, Mapping{0, Buffer{Key: 1, Length: 10}}))
	require.NoError(t, targets.add(1, Mapping{10, Buffer{Key: 2, Length: 10}}))
	require.NoError(t, targets.add(0, Mapping{10, Buffer{Key: 3, Length: 10}}))
	assert.Nil(t, targets.Find(0, 1))
	assert.EqualValues(t, 3, targets.Find(10, 10).Key)
}

func TestMappingMessagesNeedCredits(t *testing.T) {
	receiver := NewReceiver(Window{Bytes: make([]byte, 8)}, 1)
	require.NoError(t, receiver.UseCredit())
	require.ErrorContains(t, receiver.UseCredit(), "in excess of its credits")
}
