package resume

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A record is what goes over the control connection: its kind, three bytes of length, and a body.
type record struct {
	kind recordKind
	body []byte
}

type recordKind uint8

const (
	recordData   recordKind = iota + 1 // the carrier's next bytes
	recordSpill                        // an offset, and bytes from there on
	recordPing                         // asks whether the peer's library runs
	recordPong                         // it does
	recordStop                         // our QP has ended
	recordResume                       // the offset of the next byte that we need
	recordSeek                         // the dialler asks for an offer
	recordOffer                        // a ticket and other addresses, or nothing if the listener has closed
	recordJoined                       // a ticket, and the address and port that it has come from
	recordSwitch                       // a ticket; our next bytes are on its QP
)

const (
	recordHeader = 4
	maxData      = 64 << 10

	offsetSize, addressSize, portSize = 8, 16, 2
	ticketSize                        = len(rsocket.Ticket{})
)

// recordKinds has each one's name, and the range of its body's length.
var recordKinds = [...]struct {
	name        string
	least, most int
}{
	recordData:   {"data", 1, maxData},
	recordSpill:  {"spill", offsetSize + 1, offsetSize + maxData},
	recordPing:   {"ping", 0, 0},
	recordPong:   {"pong", 0, 0},
	recordStop:   {"stop", 0, 0},
	recordResume: {"resume", offsetSize, offsetSize},
	recordSeek:   {"seek", 0, 0},
	recordOffer:  {"offer", 0, ticketSize + MaxOffered*addressSize},
	recordJoined: {"joined", ticketSize + addressSize + portSize, ticketSize + addressSize + portSize},
	recordSwitch: {"switch", ticketSize, ticketSize},
}

func (r record) appendTo(to []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(r.kind)<<24|uint32(len(r.body))), r.body...)
}

// readNext replaces the record, and uses its memory again.
func (r *record) readNext(from io.Reader) error {
	r.body = slices.Grow(r.body[:0], recordHeader)[:recordHeader]
	if _, err := io.ReadFull(from, r.body); err != nil {
		return err
	}
	length := int(binary.BigEndian.Uint32(r.body) & (1<<24 - 1))
	if r.kind = recordKind(r.body[0]); r.kind == 0 || int(r.kind) >= len(recordKinds) {
		return violation("it sent a record of the unknown kind %d", r.kind)
	}
	if allowed := recordKinds[r.kind]; length < allowed.least || length > allowed.most {
		return violation("it sent %s with %d bytes, outside %d to %d", allowed.name, length, allowed.least, allowed.most)
	}
	if r.kind == recordOffer && length > 0 && (length < ticketSize || (length-ticketSize)%addressSize != 0) {
		return violation("it sent offer with %d bytes, which are no ticket and addresses", length)
	}
	r.body = slices.Grow(r.body[:0], length)[:length]
	_, err := io.ReadFull(from, r.body)
	return err
}

// These are for the kinds whose bodies begin so.

func (r record) offset() offset         { return offset(binary.BigEndian.Uint64(r.body)) }
func (r record) ticket() rsocket.Ticket { return rsocket.Ticket(r.body) }

// offered is for an offer that is not empty.
func (r record) offered() (addresses []netip.Addr) {
	for raw := range slices.Chunk(r.body[ticketSize:], addressSize) {
		addresses = append(addresses, netip.AddrFrom16([addressSize]byte(raw)).Unmap())
	}
	return addresses
}

func (o offset) marshal() []byte { return binary.BigEndian.AppendUint64(nil, uint64(o)) }

func appendAddress(to []byte, address netip.Addr) []byte {
	raw := address.As16()
	return append(to, raw[:]...)
}

func joined(ticket rsocket.Ticket, dialler netip.AddrPort) record {
	return record{recordJoined, binary.BigEndian.AppendUint16(appendAddress(ticket[:], dialler.Addr()), dialler.Port())}
}

func (r record) outOfTurn() error {
	return violation("it sent %s out of turn", recordKinds[r.kind].name)
}

func violation(format string, values ...any) error {
	cause := "the peer broke the protocol of the control connection: " + fmt.Sprintf(format, values...)
	return &socket.Error{Errno: syscall.EPROTO, Cause: cause}
}
