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
	// Ended follows the last Ready. The cause is nil if the peer has hung up in good order.
	Ended(cause error)
}

// ExpectUnasked is as in poller.Slot. It comes before StartRaw.
func (s *Stream) ExpectUnasked() { s.slot.ExpectUnasked() }

// StartRaw is Start for a stream that is to be a carrier. It needs no lock.
func (s *Stream) StartRaw(keepAlive time.Duration) Raw {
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

// Write stages bytes that there is room for.
func (r Raw) Write(p []byte) {
	for out := &r.s.out; len(p) > 0; {
		n := copy(out.ring.run(out.written, len(p)), p)
		out.stage(n, false)
		p = p[n:]
	}
}

// Flush posts what is due. Unless they are urgent, staged bytes may wait behind a request
// in flight, to be merged.
func (r Raw) Flush(urgent bool) {
	if urgent {
		r.s.out.stopMerging()
	}
	r.s.progress()
}

// Confirmed returns what the peer's device has acknowledged, and asks for the rest.
func (r Raw) Confirmed() socket.Position {
	if out := &r.s.out; out.confirmUpTo < out.written {
		out.hurry()
		r.s.progress()
	}
	return r.s.out.queue.confirmed.Position
}

// Staged returns the range of the bytes that are written and not posted.
func (r Raw) Staged() (from, to socket.Position) { return r.s.out.posted, r.s.out.written }

// AppendStaged appends those from a position on.
func (r Raw) AppendStaged(to []byte, from socket.Position) []byte {
	for out := &r.s.out; from < out.written; {
		run := out.ring.run(from, int(out.written-from))
		to, from = append(to, run...), from+position(len(run))
	}
	return to
}

// OffsetOf returns how many bytes the peer will have received before a staged one. That leaves
// out placed bytes.
func (r Raw) OffsetOf(at socket.Position) uint64 { return uint64(at) - r.s.out.placedBytes }

// CanSend reports whether the queue pair is still there for that.
func (r Raw) CanSend() bool { return r.s.CanSend() }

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

// Place posts what it can of p as a plain RDMA write, behind all that has been written.
func (r Raw) Place(p []byte, at verbs.Remote) int {
	if r.Flush(true); !r.s.CanSend() || r.s.out.staged() > 0 {
		return 0
	}
	return r.s.out.place(p, at)
}

// Register makes a buffer on the heap that the peer can write. It is a kernel command, and
// must not have the lock.
func (r Raw) Register(size int) (region Memory, err error) {
	s := r.s
	s.registrar.lock()
	defer s.registrar.unlock()
	if err := s.mappable(); err != nil {
		return nil, err
	}
	s.registrar.command(func() { region, err = s.qp.AllocOnHeap(size, verbs.RemoteWrite) })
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

// Fail ends the stream.
func (r Raw) Fail(cause error) { r.s.Stop(cause) }

// Poll is as in socket.Poller, and needs no lock.
func (r Raw) Poll() { protocol{r.s}.Poll() }

// AfterWrite is as in socket.Poller, and needs no lock.
func (r Raw) AfterWrite() { protocol{r.s}.AfterWrite() }

// Slot returns the stream's share of a CQ. It needs no lock.
func (r Raw) Slot() *poller.Slot { return &r.s.slot }
