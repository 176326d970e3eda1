package transport

import (
	"net"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// A Listener takes one transport's connections. Package listener joins several into one.
type Listener interface {
	// Accept blocks until a connection has finished its handshake, or Close is called.
	Accept() (net.Conn, error)
	// Addr returns the address that the listener is, or tries to be, bound to.
	Addr() *net.TCPAddr
	// Down returns why no connection can come at present, or nil.
	Down() *fallback.Reason
	// Retire frees the port, and refuses further dials. Accept gives the connections of those that
	// have succeeded, and then net.ErrClosed. It is called once at most, and Close follows.
	Retire() error
	// Close frees the port, and resets the connections that have not been accepted.
	// It is called once.
	Close() error
}

// A NativeListener is the Listener of the transport that is package net's own.
type NativeListener interface {
	Listener
	Socket() net.Listener
}

// A StreamListener runs handshakes on goroutines of its own, and hands their streams over.
type StreamListener[S netconn.Stream] interface {
	// Streams is closed when a retired listener has no more.
	Streams() <-chan S
	Addr() netip.AddrPort
	Down() *fallback.Reason
	Retire()
	Close()
}

// NewListener returns a Listener that makes a connection of each stream.
func NewListener[S netconn.Stream](from StreamListener[S], newConn func(S) net.Conn) Listener {
	return &streamListener[S]{from: from, newConn: newConn, closed: make(chan struct{})}
}

type streamListener[S netconn.Stream] struct {
	from    StreamListener[S]
	newConn func(S) net.Conn
	closed  chan struct{}
}

func (l *streamListener[S]) Accept() (net.Conn, error) {
	select {
	case s, more := <-l.from.Streams():
		if more {
			return l.newConn(s), nil
		}
	case <-l.closed:
	}
	return nil, net.ErrClosed
}

func (l *streamListener[S]) Addr() *net.TCPAddr     { return net.TCPAddrFromAddrPort(l.from.Addr()) }
func (l *streamListener[S]) Down() *fallback.Reason { return l.from.Down() }

func (l *streamListener[S]) Retire() error {
	l.from.Retire()
	return nil
}

func (l *streamListener[S]) Close() error {
	close(l.closed)
	l.from.Close()
	return nil
}
