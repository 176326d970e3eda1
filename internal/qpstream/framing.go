package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Framing is how a kind of device carries the protocol's messages: Immediate or IWARP.
type Framing interface {
	// Requests is how many of the device's requests one of a stream's can become. A CQ
	// needs so many times the entries that the pool asks for.
	Requests() int
	// Capacity is what the device must give for a stream to have this one.
	Capacity(verbs.Capacity) verbs.Capacity
	newFramer(*Stream) (framer, error)
}

// A framer is one stream's Framing. The rest of the package posts as if the device had
// immediate data. The socket's lock guards it.
type framer interface {
	sendPoster
	// receive hands the message of a completed receive to the dialect.
	receive(_ *verbs.Completion, buffer []byte) error
	// goodbyeCompleted follows the completion of our last message.
	goodbyeCompleted()

	// These are for the handshake, in this order.
	windowAccess() verbs.Access
	hello(rsocket.Hello) rsocket.Hello
	meet(peer rsocket.Hello)
	// maxPayload is how much data a SEND of this size holds.
	maxPayload(size int) int
	start()
}

// Immediate puts a message in a request's immediate data, as on RoCE and InfiniBand.
type Immediate struct{}

// Requests is one.
func (Immediate) Requests() int { return 1 }

// Capacity adds nothing.
func (Immediate) Capacity(capacity verbs.Capacity) verbs.Capacity { return capacity }

func (Immediate) newFramer(s *Stream) (framer, error) { return immediateFramer{s}, nil }

type immediateFramer struct{ stream *Stream }

func (f immediateFramer) PostSend(requests []verbs.SendRequest) (int, error) {
	return f.stream.qp.PostSend(requests)
}

func (f immediateFramer) receive(c *verbs.Completion, buffer []byte) error {
	m := message{Message: rsocket.Message(c.Immediate), length: int(c.Length)}
	switch {
	case !c.HasImmediate:
		return rsocket.Violation("it sent a SEND without immediate data")
	case c.Kind == verbs.ReceivedWrite:
	case c.Kind == verbs.ReceivedEither && (m.Op() > rsocket.OpDataAsk || m.length > f.stream.out.maxSend):
		// Both ends have the same limit, and data within it is always a SEND.
	case c.Length > receiveSize:
		return strayPayload(m.length)
	default:
		m.payload = buffer[:m.length]
	}
	return f.stream.dialect.receive(m)
}

// goodbyeCompleted knows that all has been said, and heard.
func (f immediateFramer) goodbyeCompleted() { f.stream.Stop(nil) }

func (immediateFramer) windowAccess() verbs.Access              { return verbs.RemoteWrite }
func (immediateFramer) hello(hello rsocket.Hello) rsocket.Hello { return hello }
func (immediateFramer) meet(rsocket.Hello)                      {}
func (immediateFramer) maxPayload(size int) int                 { return size }
func (immediateFramer) start()                                  {}
