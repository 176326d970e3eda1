package qpstream

import (
	"fmt"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A dialect is all that differs between a bare rsocket and the carrier of a trunk.
// Meet chooses one. Its methods need the socket's lock.
type dialect interface {
	announcer
	// extension is what our Hello says.
	extension() rsocket.Extension
	// receive takes in a message, and returns the peer's violation if it is one.
	receive(message) error
	// recalls says whether the peer gives a window back. Else it has to fill it.
	recalls() bool
	// answerLimit is how long a request may stay outstanding.
	answerLimit() time.Duration
}

// A message is one of the peer's, as the framer has found it.
type message struct {
	rsocket.Message
	// length counts the bytes that came with it, by RDMA write or in the payload.
	length  int
	payload []byte
}

// receiveCommon takes in the messages that mean the same in both dialects.
func (s *Stream) receiveCommon(m message) error {
	switch {
	case m.Op() == rsocket.OpData:
		return s.receiveData(m)
	case m.Op() == rsocket.OpGrant:
		return s.out.credits.Grant(m.Message, m.length, s.memory.table)
	case m.Message == rsocket.Disconnect:
		s.mappings.dropAll()
		s.ReceivedGoodbye(s.out.staged() > 0)
		return nil
	case m.Message == rsocket.Shutdown:
		s.ReceivedEOF()
		return s.out.credits.CountControl()
	case m.Message == rsocket.Returned:
		return s.in.credits.Returned(s.in.overflow.Append)
	case m.Op() == rsocket.OpControl:
		return rsocket.Violation(fmt.Sprintf("it sent the unknown control message %d", m.Value()))
	}
	return rsocket.Violation(fmt.Sprintf("it sent the unknown opcode %d", m.Op()))
}

func (s *Stream) receiveData(m message) error {
	if err := s.in.arrive(m); err != nil {
		return err
	}
	// A closed stream only drops them. C would take a reset for EOF, and lose our last bytes.
	if s.Is(socket.Closed) || s.Is(socket.ShutRead) {
		s.in.discardAll()
	} else {
		s.WakeReader()
	}
	return nil
}

func strayPayload(length int) error {
	return rsocket.Violation(fmt.Sprintf("it sent %d bytes in a SEND that may carry none", length))
}
