package rsocket

import (
	"encoding/binary"
	"fmt"
)

// sequence counts the messages that use a credit, and wraps.
type sequence uint16

const (
	// TableEntries is how many of the peer's buffers can be outstanding.
	TableEntries = 2
	// TableSize is the memory that our table takes.
	TableSize = TableEntries * DescriptorSize

	// ControlMargin is how many messages other than data can be on their way: two
	// grants, two publications, a recall, a return, a shutdown and a disconnect.
	ControlMargin = 8
	// controlAllowance is how many of those a peer may send that no data of ours has called for.
	controlAllowance = 32
	// controlPerData is what a data message can call for: a grant and a
	// publication, and then a recall and the two publications after it.
	controlPerData = 5
)

// A Sender knows what the peer can take: credits for messages, and buffers for
// their bytes.
type Sender struct {
	sent, limit sequence
	span        sequence // how far ahead of sent the limit can ever be
	margin      sequence // credits that we leave unused

	// controlOwed is how many messages other than data the peer has cause to send.
	controlOwed int

	// current is what is left of the buffer in use. next is empty unless the
	// peer has published one more.
	current, next Buffer
	nextEntry     int
}

// NewSender starts from the peer's checked Hello.
func NewSender(peer Hello) Sender {
	credits := sequence(peer.Credits)
	s := Sender{limit: credits, span: credits, current: peer.First, nextEntry: 1, controlOwed: controlAllowance}
	if !peer.Extended() {
		// C posts only as many receives as it has credits, so our control messages
		// need some of those. But it grants more only once half are used.
		s.margin = min(ControlMargin, (credits-1)/2)
	}
	return s
}

// Left returns how many data messages there are credits for.
func (s *Sender) Left() int { return max(0, int(s.limit-s.sent)-int(s.margin)) }

// Room returns how many bytes the next data message can carry; 0 means wait.
func (s *Sender) Room() int {
	if s.Left() == 0 {
		return 0
	}
	return int(min(s.current.Length, MaxData))
}

// Peek returns what is left of the buffer that the next data message goes to.
func (s *Sender) Peek() Buffer { return s.current }

// Take accounts for a data message of 1 to Room bytes, and says where they go.
func (s *Sender) Take(length int) Buffer {
	place := s.current
	place.Length = uint32(length)

	s.spend()
	s.current.Address += uint64(length)
	s.current.Length -= uint32(length)
	if s.current.Length == 0 {
		s.current, s.next = s.next, Buffer{}
	}
	return place
}

// TakeCredit accounts for an OpDataAsk of no bytes, if there is a credit for one.
func (s *Sender) TakeCredit() bool {
	if s.Left() == 0 {
		return false
	}
	s.spend()
	return true
}

func (s *Sender) spend() {
	s.sent++
	s.controlOwed = min(s.controlOwed+controlPerData, 2*int(s.span)+controlAllowance)
}

// Span is the most messages that can be sent and not taken.
func (s *Sender) Span() int { return int(s.span) }

// Sent counts the messages that have used a credit, modulo 2¹⁶.
func (s *Sender) Sent() uint16 { return uint16(s.sent) }

// Taken counts those of them whose credit has come back, which a peer with the extension
// returns when its library has their bytes.
func (s *Sender) Taken() uint16 { return uint16(s.limit - s.span) }

// CountControl takes in a message that carries no data and does not end the connection.
func (s *Sender) CountControl() error {
	if s.controlOwed--; s.controlOwed < 0 {
		return Violation("it sent a flood of control messages")
	}
	return nil
}

// AddCredits takes in the credits of an OpDataGrant.
func (s *Sender) AddCredits(count int) error {
	if credits := int(s.limit-s.sent) + count; credits > int(s.span) {
		return s.excess(credits)
	}
	s.limit += sequence(count)
	return nil
}

func (s *Sender) excess(credits int) error {
	return Violation(fmt.Sprintf("it granted %d credits, in excess of the %d that it has", credits, s.span))
}

// Recall takes in a Recall. The caller owes the peer a Returned.
func (s *Sender) Recall() error {
	s.current, s.next = Buffer{}, Buffer{}
	return s.CountControl()
}

// Grant takes in an OpGrant, with which the peer wrote length bytes to table.
func (s *Sender) Grant(message Message, length int, table []byte) error {
	if err := s.CountControl(); err != nil {
		return err
	}
	// C does not truncate its sum, so the bits above the limit mean nothing.
	limit := sequence(message.Value())
	switch credits := limit - s.sent; {
	case credits > s.span:
		return s.excess(int(credits))
	case credits < s.limit-s.sent:
		return Violation(fmt.Sprintf("it lowered its credit limit from %d to %d", s.limit, limit))
	}
	s.limit = limit

	switch length {
	case 0:
		return nil
	case DescriptorSize:
		// Decoded once and kept: the peer can rewrite the table at any time.
		return s.publish(decodeBuffer(table[s.nextEntry*DescriptorSize:], binary.LittleEndian))
	default:
		return Violation(fmt.Sprintf("it sent a descriptor of %d bytes, not %d", length, DescriptorSize))
	}
}

func (s *Sender) publish(buffer Buffer) error {
	if err := checkRange("its descriptor", buffer.Address, uint64(buffer.Length)); err != nil {
		return err
	}
	switch {
	case s.current.Length == 0:
		s.current = buffer
	case s.next.Length == 0:
		s.next = buffer
	default:
		return Violation(fmt.Sprintf("its descriptors overflow the table of %d", TableEntries))
	}
	s.nextEntry = (s.nextEntry + 1) % TableEntries
	return nil
}
