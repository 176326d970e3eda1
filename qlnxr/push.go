package qlnxr

import (
	"cmp"
	"encoding/binary"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// Direct packet mode replaces a doorbell with a burst to the start of the window:
// the doorbell's own word, a word of parameters, and then either the descriptor
// (legacy DPM) or the packet (EDPM). The ring is written all the same, because
// the adapter sends again from there, and may ignore all but the first word.

const (
	burstOffset = 0
	burstHeader = 8
	// maxBurst holds a write's header, immediate data, maxInline bytes and padding.
	maxBurst = burstHeader + 16 + 4 + maxInline + 4
	// defaultLegacyLimit holds where the kernel states none.
	defaultLegacyLimit = 8192
)

// A burst's parameters. The low six bits are its size in words, and are all that
// legacy DPM sets.
const (
	burstEnhanced    = 1 << 6
	burstOpcodeShift = 8
	burstLengthShift = 16
	burstAck         = 1 << 28
	burstSolicited   = 1 << 29
	burstSignaled    = 1 << 30
)

// pushLimits are the longest messages that each mode takes. Zero turns it off.
type pushLimits struct {
	legacy, enhanced int
	// alwaysAck is EDPM's newer mode. Older firmware has no burstSignaled, and
	// reads that from burstAck.
	alwaysAck bool
}

func choosePushLimits(options Options, reply *contextResponse, iwarp bool) (limits pushLimits) {
	offers := func(flag uint8) bool { return reply.DPMFlags&flag != 0 }
	legacy, enhanced := defaultLegacyLimit, maxInline
	if offers(offerSizes) {
		if reply.BurstLine != mmio.LineSize { // which is how often a burst is flushed
			return pushLimits{}
		}
		legacy, enhanced = int(reply.LegacyLimit), cmp.Or(int(reply.EnhancedLimit), maxInline)
	}
	if options.DPM && (iwarp && offers(offerIWARPLegacy) || !iwarp && offers(offerRoCELegacy)) {
		limits.legacy = legacy
	}
	if options.EDPM && !iwarp && offers(offerRoCEEnhanced) {
		limits.enhanced, limits.alwaysAck = enhanced, offers(offerEDPMMode)
	}
	return limits
}

func (l *pushLimits) allows(request *driver.SendRequest, length uint64) bool {
	if len(request.Inline) > 0 {
		return len(request.Inline) <= l.enhanced
	}
	return l.legacy > 0 && length <= uint64(l.legacy)
}

// A pusher is a device's one place for bursts.
type pusher struct {
	pushLimits
	window *mmio.Page

	// mu keeps two queue pairs' bursts from mixing, for only a burst's first line
	// says whose it is.
	mu    sync.Mutex
	burst [maxBurst]byte
}

// tryPush announces the descriptor just written at start with a burst. Rather
// than wait for another queue pair's, it leaves that to an ordinary doorbell.
func (q *qp) tryPush(request *driver.SendRequest, op *operation, start int, posted uint32) bool {
	p := &q.device.pusher
	if !p.mu.TryLock() {
		return false
	}
	defer p.mu.Unlock()

	var params uint32
	burst := p.burst[:burstHeader]
	if len(request.Inline) > 0 {
		burst = appendPacket(burst, request, op)
		params = packetParams(request, op, q.send.request(posted-1).signaled, p.alwaysAck)
		params |= uint32(len(burst)-burstHeader) << burstLengthShift
		var padding [mmio.WordSize]byte
		burst = append(burst, padding[:-len(burst)&(mmio.WordSize-1)]...)
	} else {
		burst = appendDescriptor(burst, chain{elements: q.send.elements, next: start}, q.previousSize)
	}
	le.PutUint32(burst[0:], q.send.doorbell.word(uint16(posted)))
	le.PutUint32(burst[4:], params|uint32(len(burst)/mmio.WordSize))

	q.send.posted.publish(posted)
	p.window.BurstWords(burstOffset, burst)
	return true
}

// appendDescriptor adds the next elements of a ring, in the doorbell block's
// byte order.
func appendDescriptor(burst []byte, ring chain, elements uint8) []byte {
	for range elements {
		var e element
		e.reverseWords(ring.produce())
		burst = append(burst, e[:]...)
	}
	return burst
}

// appendPacket adds all that follows the base transport header on the wire.
func appendPacket(burst []byte, request *driver.SendRequest, op *operation) []byte {
	wire := binary.BigEndian
	if op.has(hasTarget) {
		burst = wire.AppendUint64(burst, request.Remote.Address)
		burst = wire.AppendUint32(burst, uint32(request.Remote.Key))
		burst = wire.AppendUint32(burst, uint32(len(request.Inline)))
	}
	switch {
	case op.has(hasImmediate):
		burst = wire.AppendUint32(burst, request.Immediate)
	case op.has(hasInvalidate):
		burst = wire.AppendUint32(burst, uint32(request.Invalidate))
	}
	return append(burst, request.Inline...)
}

// packetParams says what the adapter must put in the base transport header.
func packetParams(request *driver.SendRequest, op *operation, signaled, alwaysAck bool) uint32 {
	params := burstEnhanced | uint32(op.packet)<<burstOpcodeShift
	if signaled {
		params |= burstSignaled | burstAck
	}
	if alwaysAck {
		params |= burstAck
	}
	if request.Flags&driver.Solicited != 0 {
		params |= burstSolicited
	}
	return params
}
