// Package socket is what a program expects of a TCP socket, whatever moves the
// bytes: blocking reads and writes with deadlines, half-close, Close, Drain and
// the errors of each. A Protocol does the moving, and never blocks.
//
// A connection has one lock, the Socket's, which guards its Protocol's state too.
// Read, Write and the other methods for programs take it, and call the Protocol.
// The Protocol takes it when news comes, and calls the methods that say they need it.
// It comes after a Side's lock, and is never held while a caller sleeps.
package socket

import "sync"

// A Socket is one end of a connection. Its errors are bare causes, such as
// net.ErrClosed, to which package netconn adds the operation and the addresses.
type Socket struct {
	Handle
	protocol Protocol

	mu *sync.Mutex
	life
	peer     peerLink
	advances uint32 // counts the calls of Advanced

	readerWaiting, writerWaiting bool
	peeker                       Peeker
	// What is left of the blocked callers' buffers, which a protocol may use in their place.
	readerRoom, unsent []byte
	// news is made when somebody calls Await, and closed to wake them all.
	news chan struct{}
}

// New returns a socket in the state Connecting. It is one of the peer's until Finish.
func New(protocol Protocol, mu *sync.Mutex, peers *Peers, peer PeerID) *Socket {
	return &Socket{Handle: NewHandle(), protocol: protocol, mu: mu, peer: peers.join(peer)}
}

// NewShared is New for one of several streams on a carrier. They all have its lock and its
// peer. The socket sets no limit on the time that its end takes, and its protocol calls End.
func NewShared(protocol Protocol, mu *sync.Mutex, peers *Peers, peer PeerID) *Socket {
	return &Socket{Handle: NewHandle(), protocol: protocol, mu: mu, life: life{shared: true}, peer: peers.join(peer)}
}

// Mutex returns the connection's lock, for a layer above that shares it.
func (s *Socket) Mutex() *sync.Mutex { return s.mu }

// Lock takes the connection's lock.
func (s *Socket) Lock() { s.mu.Lock() }

// Unlock is for a holder who has changed nothing that the peer has to be told.
func (s *Socket) Unlock() { s.mu.Unlock() }

// ProgressAndUnlock is for any other, so that nothing which is due stays unsent.
func (s *Socket) ProgressAndUnlock() {
	s.protocol.Progress()
	s.mu.Unlock()
}

// WakeAll has every blocked caller look again. It needs the lock.
func (s *Socket) WakeAll() {
	s.Reader.Wake()
	s.Writer.Wake()
	s.WakeAwaiters()
}
