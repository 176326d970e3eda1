// Package transport defines what a transport is: a way to turn an address into a
// connection. The packages beneath it implement one each, and do not know each other.
//
// To add a transport, implement Transport in a new package here, and give it a line in
// package transports. Packages rconn and listener need no change.
package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// A Transport dials and listens. Its value is comparable, and safe for concurrent use.
//
// Its connections come from netconn.New, which gives them package net's errors, TLS and
// the fallback reason. Only TCP's are package net's own.
type Transport interface {
	Properties() Properties
	// RuleOut returns the error of a Dial that is bound to fail, if it knows that without
	// blocking. A host without the transport then pays almost nothing for listing it.
	RuleOut(ctx context.Context, remote netip.AddrPort) error
	// Dial connects to one address. The context ends when the whole dial does. The server
	// must not be able to accept the connection before attempt.Claim has succeeded.
	Dial(ctx context.Context, remote netip.AddrPort, attempt Attempt, options DialOptions) (net.Conn, error)
	// Reason says what an error of RuleOut or Dial means to a user.
	Reason(err error) *fallback.Reason
	// Listen takes the address as net.Listen does, and its error is a *net.OpError. If that
	// wraps a *fallback.Reason, the listener goes on without the transport where it can.
	// It chooses a port if that is 0; TCPStack.Reserve gets one from the kernel.
	Listen(ctx context.Context, address string, options ListenOptions) (Listener, error)
}

// An Opener is a Transport whose dials share trunks.
type Opener interface {
	// Open is Dial as far as that needs no parking, and no other attempt is out. It returns a
	// connection, or what it has begun for Dial to go on with, or neither.
	Open(ctx context.Context, remote netip.AddrPort, options DialOptions) (net.Conn, *trunk.Opening)
}

// Properties are all that packages rconn and listener know of a transport. A new one
// needs only a Name.
type Properties struct {
	// Name is the one that users list, in lower case.
	Name string
	// Default says that it is used when the user lists none.
	Default bool
	// RDMA says that it runs on RDMA devices. A listener that takes such a transport
	// explains each connection that comes by a fallback.
	RDMA bool
	// Native says that it is package net's own TCP, with that package's errors. The server's
	// kernel accepts a connection whether or not the dialler still wants it. So it is never
	// dialled beside another transport, and it listens only while the others do.
	Native bool
	// Encrypted says that it applies Options.TLS itself. On the others, TLS goes on top.
	Encrypted bool
	// PeerChose makes it a fallback for RDMA. It is the cause that a listener gives to a
	// connection which comes this way although RDMA is up. The error of such a dial is
	// then the plain cause, with no *fallback.Reason around it.
	PeerChose fallback.Cause
	// TCPConflict, if set, says why one listener cannot take both it and TCP.
	TCPConflict error
}

// IsFallback reports whether the transport stands in for RDMA.
func (p Properties) IsFallback() bool { return p.PeerChose != "" }

// IsFatal knows the errors that a fallback would hide from a user who has to mend them.
func IsFatal(err error) bool { return errors.Is(err, secure.ErrUntrusted) || qpstream.BeyondLimit(err) }
