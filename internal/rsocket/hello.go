package rsocket

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// A Hello is the private data of a request or a reply: how to send to its author.
type Hello struct {
	// BigEndian is the byte order of descriptors in Table.
	BigEndian bool
	// Credits is how far the peer's data messages may run ahead.
	Credits uint16
	// Table is where the peer writes descriptors of its own buffers. Its Length
	// counts entries.
	Table Buffer
	// Mappings is how many entries for the peer's mappings follow those of Table.
	Mappings int
	// First is the first buffer for the peer's bytes.
	First Buffer
	// Extension is the zero value from a C peer.
	Extension Extension
}

// Extension is what two ends of this library agree on beyond rsockets, in order to carry
// a trunk. A request offers it, and it holds if the reply has it too.
type Extension struct {
	// Version is the highest that a request offers, or the one that a reply chose.
	Version uint8
	// SlotSize is the largest SEND that the author takes or makes.
	SlotSize uint16
	// TCP says that the author lists that transport too. A listener that does demands a
	// control connection, and bytes may go over that if both do.
	TCP bool
	// Sharing is a listener's.
	Sharing Sharing
	// Ticket, unless it is zero, names the trunk that the queue pair is for. A reply repeats it.
	Ticket Ticket
}

// Sharing says who else takes connections on a listener's TCP port.
type Sharing uint8

// Each promises less than the one before.
const (
	// Exclusive is nobody.
	Exclusive Sharing = iota
	// SharedSocket is whoever has a copy of its socket, as its successor has during a restart.
	SharedSocket
	// ReusedPort is other sockets with SO_REUSEPORT, among which the kernel balances.
	ReusedPort
)

// A Ticket is random, and is good for one request.
type Ticket [8]byte

// ExtensionVersion is the highest version that we speak.
const ExtensionVersion = 1

// The layout of a Hello. Numbers are big-endian.
const (
	versionAt  = 0
	flagsAt    = 1
	creditsAt  = 2
	mappingsAt = 7
	tableAt    = 8
	firstAt    = 24
	baseSize   = 40

	// C sends zeros from here on, and reads none of it.
	magicAt            = baseSize
	extensionVersionAt = 44
	extensionFlagsAt   = 45
	slotSizeAt         = 46
	ticketAt           = 48
	extendedSize       = 56

	protocolVersion = 1
	flagBigEndian   = 1 << 0
	flagIOMapSize   = 1 << 1 // the count of mappings is valid
	flagTCP         = 1 << 0 // of the extension
	// Sharing has the next two bits.
	sharingShift, sharingMask = 1, 3
	// mappingsScaled in a count above MaxMappings says that it is in units of 256.
	mappingsScaled = 1 << 7
)

// The extension has a magic of its own, since the first release would answer "rcon".
var magic, refusalMagic = []byte("rtrk"), []byte("rcon")

// Marshal returns the private data.
func (h Hello) Marshal() []byte {
	raw := make([]byte, extendedSize)
	raw[versionAt], raw[flagsAt] = protocolVersion, flagIOMapSize
	if h.BigEndian {
		raw[flagsAt] |= flagBigEndian
	}
	binary.BigEndian.PutUint16(raw[creditsAt:], h.Credits)
	raw[mappingsAt] = byte(min(h.Mappings, MaxMappings))
	h.Table.encode(raw[tableAt:], binary.BigEndian)
	h.First.encode(raw[firstAt:], binary.BigEndian)
	if h.Extension.Version == 0 {
		return raw[:baseSize]
	}
	copy(raw[magicAt:], magic)
	raw[extensionVersionAt] = h.Extension.Version
	if raw[extensionFlagsAt] = byte(h.Extension.Sharing) << sharingShift; h.Extension.TCP {
		raw[extensionFlagsAt] |= flagTCP
	}
	binary.BigEndian.PutUint16(raw[slotSizeAt:], h.Extension.SlotSize)
	copy(raw[ticketAt:], h.Extension.Ticket[:])
	return raw
}

// ParseHello decodes and checks a peer's private data, which may be padded.
func ParseHello(raw []byte) (Hello, error) {
	if len(raw) < baseSize {
		return Hello{}, Violation(fmt.Sprintf("its private data has %d bytes, not %d", len(raw), baseSize))
	}
	if raw[versionAt] != protocolVersion {
		return Hello{}, Violation(fmt.Sprintf("its private data has version %d, not %d", raw[versionAt], protocolVersion))
	}
	h := Hello{
		BigEndian: raw[flagsAt]&flagBigEndian != 0,
		Credits:   binary.BigEndian.Uint16(raw[creditsAt:]),
		Table:     decodeBuffer(raw[tableAt:], binary.BigEndian),
		First:     decodeBuffer(raw[firstAt:], binary.BigEndian),
	}
	if raw[flagsAt]&flagIOMapSize != 0 {
		if h.Mappings = int(raw[mappingsAt]); h.Mappings > MaxMappings {
			h.Mappings = h.Mappings &^ mappingsScaled << 8
		}
	}
	if len(raw) >= extendedSize && bytes.HasPrefix(raw[magicAt:], magic) && raw[extensionVersionAt] != 0 {
		h.Extension = Extension{
			Version: raw[extensionVersionAt], SlotSize: binary.BigEndian.Uint16(raw[slotSizeAt:]), TCP: raw[extensionFlagsAt]&flagTCP != 0,
			Sharing: min(Sharing(raw[extensionFlagsAt]>>sharingShift&sharingMask), ReusedPort), Ticket: Ticket(raw[ticketAt:]),
		}
	}
	if err := h.check(); err != nil {
		return Hello{}, err
	}
	return h, nil
}

func (h Hello) check() error {
	if h.Credits == 0 {
		return Violation("its private data grants no credits")
	}
	if h.Table.Length < TableEntries {
		return Violation(fmt.Sprintf("its private data offers a table of %d entries, below %d", h.Table.Length, TableEntries))
	}
	size := uint64(h.Table.Length)*DescriptorSize + uint64(h.Mappings)*MappingSize
	if err := checkRange("the table in its private data", h.Table.Address, size); err != nil {
		return err
	}
	return checkRange("the first buffer in its private data", h.First.Address, uint64(h.First.Length))
}

// MappingTable is where the peer writes its mappings. Its Length counts entries.
func (h Hello) MappingTable() Buffer {
	return Buffer{Address: h.Table.Address + uint64(h.Table.Length)*DescriptorSize, Key: h.Table.Key, Length: uint32(h.Mappings)}
}

// Order is the byte order of the author's tables.
func (h Hello) Order() binary.ByteOrder {
	if h.BigEndian {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// Extended reports whether the author is this library.
func (h Hello) Extended() bool { return h.Extension.Version != 0 }

// A Refusal is why a listener of this library has rejected a request.
type Refusal uint8

// The reasons for a refusal.
const (
	// RefusedSilently is any rejection that is not ours.
	RefusedSilently Refusal = iota
	RefusedProtocol
	RefusedMemlock
	RefusedDevice
	// RefusedUnproven is for a peer that cannot open a control connection.
	RefusedUnproven
)

// Marshal returns the private data of the rejection.
func (r Refusal) Marshal() []byte {
	return append(bytes.Clone(refusalMagic), byte(r))
}

// ParseRefusal decodes the private data of a rejection.
func ParseRefusal(raw []byte) Refusal {
	rest, ours := bytes.CutPrefix(raw, refusalMagic)
	if !ours || len(rest) == 0 {
		return RefusedSilently
	}
	return Refusal(rest[0])
}
