package resume

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// maxSpill is well above what a peer can have written and not posted.
const maxSpill = 1 << 20

// A spill is the peer's bytes that have come over the control connection while it was on
// the QP. They count only if that ends without them.
type spill struct {
	from  offset
	bytes []byte
}

// add forgets earlier bytes that these do not follow. The peer's device has sent those.
func (s *spill) add(from offset, bytes []byte, received offset) error {
	if from != s.from+offset(len(s.bytes)) {
		*s = spill{from: from}
	}
	s.bytes = append(s.bytes, bytes...)
	if s.dropBefore(received); len(s.bytes) > maxSpill {
		return violation("it sent more than %d bytes ahead of its queue pair", maxSpill)
	}
	return nil
}

func (s *spill) dropBefore(received offset) {
	if received <= s.from {
		return
	}
	n := min(received-s.from, offset(len(s.bytes)))
	if s.from, s.bytes = s.from+n, s.bytes[n:]; len(s.bytes) == 0 {
		s.bytes = nil
	}
}

// take returns the bytes that follow those received, unless there is a gap, and forgets all.
func (s *spill) take(received offset) (bytes []byte) {
	if s.dropBefore(received); s.from == received {
		bytes = s.bytes
	}
	*s = spill{}
	return bytes
}

// Expedite implements trunk.Carrier. It spills what the peer's device has not had: that goes over the
// control connection as well, where the peer's kernel takes it though its process is stopped.
func (c *Carrier) Expedite() (sent bool) {
	if c.control == nil || c.phase.out != onQP {
		return false
	}
	posted := c.base + c.qp.Posted()
	from := max(posted, c.control.spilled)
	if c.confirmed < posted { // the path has failed, and the process may exit before the trunk moves
		from = max(c.confirmed, c.base+c.qp.Taken(), c.control.spilled)
		if c.unannounced || c.offsets.placedBeyond(from) || c.written-from > maxStaged {
			return false
		}
	}
	if from == c.written {
		return false
	}
	bytes := c.qp.AppendKept(nil, from-c.base)
	bytes = append(bytes, c.backlog[len(c.backlog)+len(bytes)-int(c.written-from):]...)
	c.control.setIdle(false)
	for piece := range slices.Chunk(bytes, maxData) {
		c.control.send(record{recordSpill, append(c.offsets.of(from).marshal(), piece...)})
		from += socket.Position(len(piece))
	}
	c.offsets.spilled, c.control.spilled = c.written, c.written
	c.control.mark(c.written)
	c.control.watchAcknowledgements()
	return true
}
