package doctor

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

// RoCE does not discover a path's MTU. The dialler's interface sets the size of
// packets for both directions, and the handshake's are too small to show a
// mismatch. So a connection is made, and then hangs at its first large write.

const (
	smallestPacket, largestPacket = 256, 4096
	// roceHeaders is what the kernel takes off an interface's MTU, before it
	// rounds down to a power of two.
	roceHeaders = 96
	usualMTU    = 1500
)

// A Message is the outcome of the large-message test.
type Message struct {
	// Arrived is the largest size that the peer's device acknowledged.
	Arrived int `json:"arrived"`
	// Lost is the size that it never did, if any.
	Lost int `json:"lost,omitempty"`
	// Error says why the test was cut short, as by a server that hung up.
	Error string `json:"error,omitempty"`
}

// sendLargeMessage goes up in size, because a loss ends the connection. The last
// message is a few bytes short of a full packet, as a new connection's window is.
func sendLargeMessage(ctx context.Context, qp *qpstream.Stream, timeout time.Duration) *Message {
	arrived := 0
	for size := smallestPacket; size <= largestPacket; size *= 2 {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		tried, err := qp.Probe(bounded, size)
		cancel()
		switch {
		case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, syscall.ETIMEDOUT):
			return &Message{Arrived: arrived, Lost: tried}
		case err != nil:
			return &Message{Arrived: arrived, Error: err.Error()}
		}
		arrived = tried
	}
	return &Message{Arrived: arrived}
}

// packetFor returns the payload of a RoCE packet on an interface.
func packetFor(mtu int) int {
	size := largestPacket
	for size > smallestPacket && size+roceHeaders > mtu {
		size /= 2
	}
	return size
}

// mtuFor returns an interface's MTU that gives packets of this payload.
func mtuFor(packet int) int {
	if packetFor(usualMTU) == packet {
		return usualMTU
	}
	return packet + roceHeaders
}

func (v *peerCheck) checkMTU() []Problem {
	route, message := v.Route, v.Message
	if message == nil {
		return nil
	}
	var text string
	var fits int
	switch {
	case message.Lost > 0 && (message.Arrived == 0 || !route.roce):
		return []Problem{v.unreachable(fmt.Sprintf("the connection was made, but a message of %d bytes was lost", message.Lost))}
	case message.Lost > 0:
		text = fmt.Sprintf("messages of %d bytes arrive, but those of %d are lost: the peer or a switch has a smaller MTU than %s's %d",
			message.Arrived, message.Lost, route.Interface, route.MTU)
		fits = mtuFor(message.Arrived)
	case route.roce && route.PeerMTU > 0 && packetFor(route.PeerMTU) < packetFor(route.MTU):
		// Many adapters take in more than their MTU, but none sends more.
		text = fmt.Sprintf("the peer's MTU is %d, as its TCP implies, and %s's is %d: its large replies will be lost",
			route.PeerMTU, route.Interface, route.MTU)
		fits = route.PeerMTU
	default:
		return nil
	}
	advice := fmt.Sprintf("lower the MTU here, or raise it to %d on the peer and on every switch between", route.MTU)
	return []Problem{{Cause: MTU, Text: text, Cure: setMTU(advice, route.Interface, fits)}}
}
