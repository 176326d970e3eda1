package qpstream

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// Sizes are what a user may choose. They are named and explained in rconn.Config,
// and zero means the default.
type Sizes struct {
	SendDepth, ReceiveDepth   int
	InlineSize                int
	SendBuffer, ReceiveBuffer int
	PeerMappings              int
}

// The ranges that hold on any device.
const (
	// A shallower queue could fill with no request signalled.
	minDepth = signalEvery
	// maxDepth is half the range of ordinals and credits.
	maxDepth             = 1<<15 - 1
	minInline, maxInline = 16, 64 << 10
	minBuffer, maxBuffer = 4 << 10, 512 << 20
)

// Check names every size that is out of range.
func (z Sizes) Check() error {
	return errors.Join(
		checkSize("SendDepth", z.SendDepth, minDepth, maxDepth),
		checkSize("ReceiveDepth", z.ReceiveDepth, minDepth, maxDepth),
		checkSize("InlineSize", z.InlineSize, minInline, maxInline),
		checkSize("SendBuffer", z.SendBuffer, minBuffer, maxBuffer),
		checkSize("ReceiveBuffer", z.ReceiveBuffer, minBuffer, maxBuffer),
		checkSize("PeerMappings", z.PeerMappings, 1, rsocket.MaxMappings),
	)
}

func checkSize(name string, value, least, most int) error {
	if value != 0 && (value < least || value > most) {
		return fmt.Errorf("%s is %d; the range is %d to %d, or 0 for the default", name, value, least, most)
	}
	return nil
}

// A LimitError says that a size is more than a device or transport can give. That
// is for the user to put right, so it is no reason to fall back.
type LimitError struct {
	Option       string
	Value, Limit int
	// Of names what has the limit.
	Of string
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("%s is %d; the limit of %s is %d", e.Option, e.Value, e.Of, e.Limit)
}

// BeyondLimit reports whether err has a LimitError.
func BeyondLimit(err error) bool { return errors.As(err, new(*LimitError)) }

// Capacity is that of a stream's queue pair.
func (z Sizes) Capacity() verbs.Capacity {
	return verbs.Capacity{
		SendDepth: cmp.Or(z.SendDepth, queueDepth), RecvDepth: cmp.Or(z.ReceiveDepth, queueDepth),
		SendSegments: 1, RecvSegments: 1, Inline: cmp.Or(z.InlineSize, inlineSize),
	}
}

// Mappings is how many buffers the peer can have mapped at once.
func (z Sizes) Mappings() int { return cmp.Or(z.PeerMappings, peerMappings) }

// Footprint bounds what a new stream pins, with the rings of any adapter.
func (z Sizes) Footprint() int {
	const (
		sendHeader, receiveEntry = 64, 32
		// slack is for whole pages and doorbell records.
		slack = 15 << 10
	)
	layout, inline := z.layout(), z.Capacity().Inline
	// Adapters round both entries and rings up, and some add entries first.
	sendRing := 2 * int64(powerOfTwo(layout.sendDepth+1)) * int64(powerOfTwo(inline+sendHeader))
	rest := powerOfTwo(layout.receiveDepth+1)*receiveEntry + layout.sharedSize() + layout.privateSize() + slack
	return int(min(sendRing, maxBuffer)) + rest
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// A layout is checked Sizes with the defaults filled in.
type layout struct {
	sendDepth, receiveDepth int
	// The sizes of the base window and ring. One that the user chose never grows.
	windowSize, ringSize   int
	fixedWindow, fixedRing bool
	peerMappings           int
}

func (z Sizes) layout() layout {
	capacity := z.Capacity()
	return layout{
		sendDepth: capacity.SendDepth, receiveDepth: capacity.RecvDepth,
		windowSize: cmp.Or(z.ReceiveBuffer+z.ReceiveBuffer%2, baseWindow), fixedWindow: z.ReceiveBuffer != 0,
		ringSize: powerOfTwo(cmp.Or(z.SendBuffer, baseRing)), fixedRing: z.SendBuffer != 0,
		peerMappings: z.Mappings(),
	}
}

// credits leaves the rest of the receive queue to control messages.
func (l *layout) credits() uint16 { return uint16(l.receiveDepth - rsocket.ControlMargin) }

// completions is what a stream can put in a CQ at once: a failure completes every
// request in both of its queues.
func (l *layout) completions() int { return l.sendDepth + l.receiveDepth }

// The places in the two regions, which baseMemory describes. The table is aligned for atomic loads.
func (l *layout) tableAt() int     { return (l.windowSize + 7) &^ 7 }
func (l *layout) mappingsAt() int  { return l.tableAt() + rsocket.TableSize }
func (l *layout) sharedSize() int  { return l.mappingsAt() + l.peerMappings*rsocket.MappingSize }
func (l *layout) receivesAt() int  { return l.ringSize }
func (l *layout) scratchAt() int   { return l.receivesAt() + l.receiveDepth*receiveSize }
func (l *layout) privateSize() int { return l.scratchAt() + rsocket.TableSize }
