package trunk

import (
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Carrier is an ordered, reliable byte stream whose handshake is over. It never blocks,
// but in Wait. After Close only Confirmed is called, and the methods that need no lock.
type Carrier interface {
	Info() Info
	// Mutex guards the carrier, and all above it.
	Mutex() *sync.Mutex
	// Start says who is told of news, beginning with what has come already. It is called
	// once, with no lock held. The other methods, Close among them, may come before it.
	Start(Handler)

	// These need the lock.

	// Capacity is about the most that it holds. It may change.
	Capacity() int
	// Room returns how many bytes Send would take. It may say less than there is, if that
	// is at least as much as is wanted. An empty carrier has 12 KiB or more beyond its Reserve.
	Room(wanted int) int
	// Send copies a frame that there is room for.
	Send(header, body []byte)
	// Flush lets the peer see all that was sent. If starved is set, more room is news; Flush
	// then reports whether there is some already.
	Flush(starved bool) (more bool)
	// Solicit follows a Flush. It has the bytes leave and the peer look at once, though no caller at
	// either end is waiting.
	Solicit()
	// Confirmed returns how many bytes would outlive this process. Unless that is all that
	// were sent, it has more confirmed, and that is news.
	Confirmed() socket.Position
	// Expedite says that a Close has waited for that in vain. A carrier that has another way
	// to the peer's host sends the rest by it, and reports whether there was any.
	Expedite() (sent bool)
	// Buffered returns how many bytes have arrived, and are not consumed.
	Buffered() int
	// Peek returns the first of those, at least one. The peer may be able to change them.
	Peek() []byte
	Consume(n int)
	// Close hangs up, after delivering what was flushed.
	Close()

	// Glance is Wait, but returns rather than park. It needs no lock.
	Glance(*poller.Policy, *socket.Waiter)

	// These are as in socket.Poller.

	Poll()
	Wait(*poller.Policy, *socket.Waiter)
	AfterWrite()
	Subscribe()
	Unsubscribe()
}

// A Handler is told of a carrier's news.
type Handler interface {
	// Ready says that there may be bytes, room or a confirmation. It needs the lock.
	Ready()
	// Offer is Ready for a carrier that will soon offer again what is left. That is bytes which
	// their reader is about to take, with one copy less. It needs the lock.
	Offer()
	// Unanswered is for a carrier that cannot tell a pause from a peer that has been replaced.
	// It says that nothing has followed a Solicit, so dials move to a new trunk, while open
	// streams go on. It needs the lock.
	Unanswered()
	// Moved says that the carrier reads from a new device path, where regions have no keys. It needs the lock.
	Moved()
	// Failed follows the last Ready, unless the carrier has been closed. It needs the lock.
	Failed(cause error)
	// Released follows Close, with no lock held.
	Released()
}

// Info is what does not change about a carrier.
type Info struct {
	// Route is zero for a carrier that is left out of the metrics.
	Route counters.Route
	// The dialler's port is the carrier's own. Streams have theirs.
	Local, Remote netip.AddrPort
	// Peers, if it is set, knows Peer on other trunks too, so that Closes on all of them wait
	// only once for its silence.
	Peers *socket.Peers
	Peer  socket.PeerID
	// MaxStreams is the same at both ends.
	MaxStreams int
	// Reserve is room that only final frames may take. With HeaderSize for each stream,
	// Close always finds some.
	Reserve int
	// Burst is how much a writer who has had its turn may add out of turn, while its buffers are in
	// the cache. It is for a carrier whose Room is exact, and that has news of it while an eighth is in use.
	Burst int
	// NoticesSilence says that it fails by itself, within seconds, if what it has sent is not acknowledged.
	NoticesSilence bool
	// DearFlush says that a flush takes a system call and a kernel thread.
	DearFlush bool
	// Crowded, if it is set, reports whether a frame would wait behind more than so many bytes that
	// are in flight. Fewer are then news. It needs the lock.
	Crowded func(limit int) bool
	// Inline is the largest body that counts as an inline send.
	Inline int
	// Where, if it is set, gives the present route, and why the bytes are on TCP if they are. It
	// needs no lock.
	Where func() (_ counters.Route, reason error)
	// Moves, if it is set, counts the moves to TCP and back. It needs no lock.
	Moves func() uint64
	// These may be nil. The gate is a DiallerGate or a ListenerGate, as the role demands.
	Gate   Gate
	Placer Placer
}
