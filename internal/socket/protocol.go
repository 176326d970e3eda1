package socket

import "time"

// A Protocol moves a socket's bytes. Its methods are called with the lock held and do
// not block, but for Release and those of Poller.
type Protocol interface {
	Poller

	// Buffered returns how many bytes have arrived and are not read.
	Buffered() int
	// Receive moves some of those to p, and returns how many.
	Receive(p []byte) int
	// Discard drops them all. It follows CloseRead.
	Discard()

	// Send takes what it can of p from an offset on, and returns how much that was.
	// If more is set, another buffer follows at once.
	Send(p []byte, offset int, more bool) int
	// Progress sends all that is due and fits: bytes, credits, the EOF or the goodbye.
	Progress()

	// Confirm has the peer acknowledge all that is written, and says where that ends.
	Confirm() Mark
	// Delivered reports whether it is known yet if the peer has all up to a mark, and
	// with an error that it has not.
	Delivered(Mark) (known bool, _ error)

	// OnClose drops the unread bytes, before the state changes.
	OnClose()
	// StalledSince returns since when written bytes have been waiting for the peer to make
	// room, or the zero time.
	StalledSince() time.Time
	// Expedite says that Close has waited CloseWait in vain, so a protocol that has another
	// way to the peer's host should take it. It reports whether it has sent more that way, for
	// which the peer gets time afresh. It can come more than once.
	Expedite() (sent bool)
	// Settled reports whether Close may stop waiting for the goodbye. Drained says whether Drain would.
	Settled(drained bool) bool
	// Release runs once, on a goroutine of its own, in the state Stopping. It gives up
	// what carries the connection, and calls Finish.
	Release()
}

// A Mark is a place in the outgoing stream.
type Mark struct {
	Position Position
	// Ended puts it behind the EOF or the goodbye.
	Ended bool
}

// A Position counts the bytes of a stream.
type Position uint64

// A Poller lets callers look for news themselves, which is faster than being woken.
type Poller interface {
	// Poll takes in all that the peer has seen acknowledged.
	Poll()
	// Wait returns when it has received from the waiter's channel.
	Wait(Direction, *Waiter)
	// AfterWrite sees to it that bytes which are still queued will leave.
	AfterWrite()
	// Subscribe has news taken in as it comes, though nobody polls, until Unsubscribe.
	// These two may be called with the lock held.
	Subscribe()
	Unsubscribe()
}

// A Direction is that of a blocked caller.
type Direction uint8

// The directions.
const (
	Reading Direction = iota
	Writing
)

// Unpolled is the Poller of a protocol whose own goroutines take all news in.
type Unpolled struct{}

// Wait sleeps.
func (Unpolled) Wait(_ Direction, w *Waiter) { <-w.Woken() }

// Poll does nothing.
func (Unpolled) Poll() {}

// AfterWrite does nothing.
func (Unpolled) AfterWrite() {}

// Subscribe does nothing.
func (Unpolled) Subscribe() {}

// Unsubscribe does nothing.
func (Unpolled) Unsubscribe() {}
