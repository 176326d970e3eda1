package qpstream

import (
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// Raw is a stream as the carrier of a trunk. No program reads or writes it: the layer above
// works in the ring and the window, under the socket's lock, and is told when there is news.
// The methods need that lock, unless they say otherwise.
type Raw struct{ s *Stream }

// An Upper is the layer above a Raw. It is called with the lock held.
type Upper interface {
	// Ready says that there may be bytes, room or a confirmation.
	Ready()
	// Stalled says that the peer's device has acknowledged nothing for a while. It is repeated,
	// and comes only if bytes are kept.
	Stalled()
	// Ended follows the last Ready. The cause is nil if the peer has hung up in good order.
	Ended(cause error)
}

// ExpectUnasked is as in poller.Slot. It comes before StartRaw.
func (s *Stream) ExpectUnasked() { s.slot.ExpectUnasked() }

// StartRaw is Start for a stream that is to be a carrier. If keep is set, bytes are kept until
// the peer's library has taken them. It must not have the lock.
func (s *Stream) StartRaw(keepAlive time.Duration, keep bool) Raw {
	if keep {
		s.Lock()
		s.out.keep()
		s.restWatchdog()
		s.Unlock()
	}
	s.start(keepAlive)
	return Raw{s}
}

// Attach says who is told of news, beginning with what has come already.
func (r Raw) Attach(upper Upper) {
	r.s.upper = upper
	r.s.tellUpper()
	r.s.progress()
}

func (s *Stream) tellUpper() {
	upper := s.upper
	if upper == nil {
		return
	}
	if upper.Ready(); s.upper != nil && (s.PeerGone() || s.Err() != nil || s.State() == socket.Released) {
		s.upper = nil
		upper.Ended(s.Err())
	}
}

// Close hangs up behind what has been written. The upper layer is told nothing more.
func (r Raw) Close() {
	r.s.upper = nil
	r.s.BeginClose()
	r.s.progress()
}

// Mutex returns the lock, and does not need it.
func (r Raw) Mutex() *sync.Mutex { return r.s.Mutex() }

// Stream returns the stream, for its addresses and counters. It needs no lock.
func (r Raw) Stream() *Stream { return r.s }

// Peer says whose silence it would be, if the stream's bytes were not confirmed. It needs no lock.
func (r Raw) Peer() (*socket.Peers, socket.PeerID) {
	return &r.s.pool.peers, socket.PeerID{Host: r.s.remote.Addr()}
}

// MaxSend is the most that one SEND carries. It needs no lock.
func (r Raw) MaxSend() int { return r.s.out.maxSend }

// Capacity returns the size that the ring has at present.
func (r Raw) Capacity() int { return len(r.s.out.ring.bytes) }

// Room returns how much Write would take. The ring grows if much is wanted.
func (r Raw) Room(wanted int) int {
	if !r.s.CanSend() {
		return 0
	}
	r.s.out.growRing(wanted)
	return r.s.out.ringFree()
}

// Write stages a frame, unless the ring has no room for it.
func (r Raw) Write(header, body []byte) bool {
	out := &r.s.out
	if !r.s.CanSend() || out.ringFree() < len(header)+len(body) {
		return false
	}
	out.append(header)
	out.append(body)
	return true
}

func (h *sendHalf) append(p []byte) {
	for len(p) > 0 {
		n := copy(h.ring.run(h.written, len(p)), p)
		h.stage(n, false)
		p = p[n:]
	}
}

// Place is Write, but only the body is sent: at once, as a plain RDMA write. It also
// reports false if anything is in the way.
func (r Raw) Place(header, body []byte, at verbs.Remote) bool {
	out := &r.s.out
	if r.Flush(true); out.queue.free() < 2 {
		r.s.keepAlive.probeDue = r.s.keepAlive.probeDue || !out.queue.signalPending() // for a completion to wait for
		r.s.progress()
		return false
	}
	if out.staged() > 0 || !r.Write(header, body) {
		return false
	}
	for out.posted += position(len(header)); out.staged() > 0; { // twice at the ring's end
		length := len(out.ring.run(out.posted, out.staged()))
		request, segment := verbs.SendRequest{Op: verbs.OpWrite, Remote: at}, out.ring.segment(out.posted, length)
		if length <= out.maxInline {
			request.Inline, segment = out.ring.run(out.posted, length), verbs.Segment{}
		}
		if out.posted += position(length); out.ringWantsSignal() {
			request.Flags = verbs.Signaled
		}
		out.add(request, segment)
		at.Address += uint64(length)
	}
	out.queue.flush()
	return true
}

// Flush posts what is due, and reports whether any bytes were. Unless they are urgent, staged
// bytes may wait behind a request in flight, to be merged.
func (r Raw) Flush(urgent bool) (posted bool) {
	out := &r.s.out
	if urgent {
		out.stopMerging()
	} else if r.s.watch.some.Load() && out.merging() {
		out.deferred++
		return false // as the last progress has left it
	}
	before := out.posted
	r.s.progress()
	return out.posted != before
}

// Confirmed returns what the peer's device has acknowledged, and asks for the rest.
func (r Raw) Confirmed() socket.Position {
	if out := &r.s.out; out.confirmUpTo < out.written {
		out.hurry()
		r.s.progress()
	}
	return r.s.out.queue.confirmed.Position
}

// Crowded reports whether more than so many bytes are unacknowledged, and then has a completion
// follow. Otherwise it has the next bytes signalled, so that the QP need not run dry for that.
func (r Raw) Crowded(limit int) bool {
	out := &r.s.out
	if int(out.written-out.queue.confirmed.Position) <= limit {
		out.signalData = true
		return false
	}
	if !out.queue.signalPending() {
		r.Confirmed()
	}
	return true
}

// Posted returns the end of the bytes that the device has been given.
func (r Raw) Posted() socket.Position { return r.s.out.posted }

// Staged returns how many are written behind those.
func (r Raw) Staged() int { return r.s.out.staged() }

// PeerRoom returns how many of them could be posted with no further word from the peer.
func (r Raw) PeerRoom() int {
	const pieces = 3 // a run ends with the ring, and has at most half of it
	if credits := &r.s.out.credits; credits.Left() >= pieces {
		return credits.Room()
	}
	return 0
}

// Taken returns the end of those that the peer's library has, if bytes are kept.
func (r Raw) Taken() socket.Position { return r.s.out.taken }

// AskTaken has Taken come as far as a position, which is news.
func (r Raw) AskTaken(upTo socket.Position) {
	r.s.out.wanted = upTo
	r.Flush(true)
}

// AppendKept appends the written bytes from a position on, which is not before Taken. It
// also works after the end.
func (r Raw) AppendKept(to []byte, from socket.Position) []byte {
	out := &r.s.out
	if r.s.State() != socket.Released {
		return out.appendFrom(to, from)
	}
	return append(to, out.kept[from-out.taken:]...)
}

// Stalled reports whether what Upper.Stalled has said still holds.
func (r Raw) Stalled() bool { return r.s.watchdog.stalled() }

// Buffered returns how many bytes have arrived and are not consumed.
func (r Raw) Buffered() int { return r.s.in.unread() }

// Peek returns the first of those.
func (r Raw) Peek() []byte {
	if in := &r.s.in; in.overflow.Len() > 0 {
		return in.overflow.Front()
	}
	return r.s.in.credits.Oldest()
}

// Consume frees some of what Peek gave.
func (r Raw) Consume(n int) {
	r.s.in.discard(n)
	r.s.in.growWindow(n)
}

// Register opens memory from NewMappable to the peer. It is a kernel command, and must not
// have the lock.
func (r Raw) Register(memory []byte) (region Memory, err error) {
	s := r.s
	s.registrar.lock()
	defer s.registrar.unlock()
	if err := s.mappable(); err != nil {
		return nil, err
	}
	s.registrar.command(func() { region, err = s.qp.Register(memory, verbs.RemoteWrite) })
	return region, err
}

// Deregister closes such a buffer to the peer, soon.
func (r Raw) Deregister(region Memory) {
	if r.s.State() != socket.Released { // which has freed it, or is about to
		r.s.registrar.freeLater(region)
	}
}

// AwaitDeregistered returns when that has happened. It must not have the lock.
func (r Raw) AwaitDeregistered() { r.s.registrar.flush() }

// Registered returns the size of the stream's own regions.
func (r Raw) Registered() int { return r.s.registered() }

// HoldHangUp keeps the connection manager from telling the peer until release. It is for Upper.Ended.
func (r Raw) HoldHangUp() (release func()) {
	held := make(chan struct{})
	r.s.hangUpHeld = held
	return sync.OnceFunc(func() { close(held) })
}

// Working reports whether the stream has not begun to end.
func (r Raw) Working() bool { return r.s.CanSend() }

// Fail ends the stream.
func (r Raw) Fail(cause error) { r.s.Stop(cause) }

// Poll is as in socket.Poller, and needs no lock.
func (r Raw) Poll() { protocol{r.s}.Poll() }

// AfterWrite is as in socket.Poller, and needs no lock.
func (r Raw) AfterWrite() { protocol{r.s}.AfterWrite() }

// Slot returns the stream's share of a CQ. It needs no lock.
func (r Raw) Slot() *poller.Slot { return &r.s.slot }
