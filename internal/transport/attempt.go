package transport

import (
	"context"
	"fmt"
	"net"
	"syscall"
	"time"
)

// AnswerLimit is how long a peer has to answer if another transport is waiting its
// turn. A host without RDMA never does, nor one whose firewall drops UDP.
const AnswerLimit = 300 * time.Millisecond

// PrepareLimit is how much of an attempt's own work does not count against that. A process's
// first dial opens and tests the device, and a pool would keep the TCP connection that it
// got in its place.
const PrepareLimit = 700 * time.Millisecond

// LagLimit bounds the wait for an attempt in a process that is too busy to run it.
const LagLimit = 10 * time.Second

// A TCPResult is the error of an attempt that has dialled the TCP port on its way. What came
// of that stands for TCP's own turn, so that the server accepts one connection.
type TCPResult struct {
	// One of these is set. Nothing has been sent on Conn.
	Conn net.Conn
	Err  error
	// Why is the attempt's own failure.
	Why error
}

func (r *TCPResult) Error() string { return r.Why.Error() }

// Unwrap returns Why.
func (r *TCPResult) Unwrap() error { return r.Why }

// ErrNoListener is a refusal that says nothing more. If a name has several addresses,
// any other error is reported in its place.
var ErrNoListener = fmt.Errorf("%w", syscall.ECONNREFUSED)

// An Attempt is one call of a transport's Dial, as package dial sees it. Attempts can
// overlap, so each must Claim the dial before the server can accept its connection.
// The other methods report progress, which decides how long the attempt is waited for.
type Attempt interface {
	// Waiting says what has gone wrong if the attempt gets no further. It must come before
	// any wait for the peer, which is not blamed until then.
	Waiting(why error)
	// Preparing stops the peer's clock until done is called, for work at this end.
	Preparing() (done func())
	// Asked says that the request has been sent, so that later dials skip a peer which
	// stays silent. The context lasts for as long as the answer would matter to them, and
	// the transport may go on listening for it.
	Asked() context.Context
	// Heard says that the peer has begun to answer, which earns it more time.
	Heard()
	// Expecting has the attempt waited for past its time, for as long as alive says that
	// the peer is at work on it. Alive is asked once in each AnswerLimit, and must not block.
	Expecting(alive func() bool)
	// AfterTCP ends the attempt's turn, and waits until TCP has had its own. It reports whether
	// that was refused. TCP must be listed.
	AfterTCP() (refused bool)
	// Claim says that the peer is ready, and waits until the attempt may send the last
	// message of its handshake. It returns an error if it never may.
	// Once it has succeeded, it does so again at once.
	Claim() error
}

// SoleAttempt is an Attempt that no other competes with.
var SoleAttempt Attempt = sole{}

type sole struct{}

func (sole) Waiting(error)         {}
func (sole) Preparing() func()     { return func() {} }
func (sole) Expecting(func() bool) {}
func (sole) AfterTCP() bool        { return true }
func (sole) Heard()                {}
func (sole) Claim() error          { return nil }

func (sole) Asked() context.Context {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return ended
}
