package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
)

// ProverOptions say how a dialler reaches the listener's TCP port.
type ProverOptions struct {
	// Dial connects to it, and calls bound with the source port before it sends anything.
	Dial func(ctx context.Context, bound func(port uint16) error) (net.Conn, error)

	// Proven takes each control connection over.
	Proven func(net.Conn)

	// These are for the first proof alone.

	// Claim precedes Dial, since the server may come to accept that connection.
	Claim func() error
	// Plain takes over a connection that has not become one, with nothing sent on it. It is
	// nil if the dial cannot fall back to TCP.
	Plain func(_ net.Conn, why error)
}

// A Prover is the dialler's trunk.DiallerGate.
type Prover struct {
	ends  Ends
	send  func([]byte)
	notes chan note // has room for holding and its outcome, which can come together
	ended context.Context
	end   context.CancelFunc

	mu       sync.Mutex // no other is taken under it
	options  ProverOptions
	provenAt time.Time
	running  *proof // nil unless one is
}

type proof struct {
	done chan struct{}
	err  error
}

// NewProver returns one that proves nothing until Pass.
func NewProver(ends Ends, options ProverOptions) *Prover {
	p := &Prover{ends: ends, options: options, notes: make(chan note, 2)}
	p.ended, p.end = context.WithCancel(context.Background())
	return p
}

// Bind implements trunk.Gate.
func (p *Prover) Bind(send func([]byte)) { p.send = send }

// Close implements trunk.Gate.
func (p *Prover) Close() { p.end() }

// Receive implements trunk.Gate.
func (p *Prover) Receive(raw []byte) error {
	n, err := parseNote(raw)
	if err != nil {
		return err
	}
	select {
	case p.notes <- n:
		return nil
	default:
		return n.outOfTurn()
	}
}

// Prove is the first proof, on the caller's goroutine. It implements trunk.DiallerGate.
func (p *Prover) Prove(ctx context.Context) error {
	first := p.options
	if err := first.Claim(); err != nil {
		return err
	}
	begun := time.Now()
	conn, err := p.prove(ctx, first, noteExpect)
	if err != nil {
		return err
	}
	first.Proven(conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.provenAt, p.options = begun, ProverOptions{Dial: first.Dial, Proven: first.Proven} // lets go of the first dial
	return nil
}

// Pass renews an old proof, and waits for that only if it has run out. It implements
// trunk.DiallerGate.
func (p *Prover) Pass(ctx context.Context) error {
	p.mu.Lock()
	age := time.Since(p.provenAt)
	if age >= proofLife/2 && p.running == nil {
		p.renew(noteExpect)
	}
	running := p.running
	p.mu.Unlock()
	if running == nil {
		return nil
	}
	select {
	case <-running.done:
		return running.err
	default:
	}
	if age < proofLife {
		return nil
	}
	select {
	case <-running.done:
		return running.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Replace begins a proof whose connection becomes the control connection. If that fails, so does Pass.
func (p *Prover) Replace() {
	for {
		p.mu.Lock()
		running := p.running
		if running == nil {
			p.renew(noteReplace)
		}
		if p.mu.Unlock(); running == nil {
			return
		}
		if <-running.done; running.err != nil {
			return
		}
	}
}

// renew needs the lock. A proof that fails stays in running, and is the answer for good.
func (p *Prover) renew(request noteKind) {
	running, begun := &proof{done: make(chan struct{})}, time.Now()
	p.running = running
	options := p.options
	netns.Go(func() error {
		conn, err := p.prove(context.Background(), options, request)
		if err == nil && request == noteReplace {
			options.Proven(conn)
		} else if err == nil {
			_ = conn.Close() // it was only a proof
		}
		return err
	}, func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if running.err = err; err == nil {
			p.provenAt, p.running = begun, nil
		}
		close(running.done)
	})
}

func (p *Prover) prove(ctx context.Context, options ProverOptions, request noteKind) (net.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.ended, func() { cancel(errGivenUp) })()

	conn, syn, err := p.connect(ctx, options, request)
	if err != nil {
		return nil, err
	}
	p.send(note{kind: noteConnected}.marshal())
	nonce, err := p.await(ctx, noteHolding, syn.Add(greetLimit))
	if err == nil && time.Since(syn) >= greetLimit { // this process was stopped
		err = errSilent
	}
	if err == nil {
		// From here on the connection can never be used as plain TCP.
		err = p.greet(ctx, conn, token(nonce), syn.Add(echoLimit))
	} else if options.Plain != nil {
		p.send(note{kind: noteWithdrawn}.marshal())
		options.Plain(conn, err)
		return nil, err
	}
	if err != nil {
		reset(conn) // a listener that holds it then keeps it from Accept
		return nil, err
	}
	return conn, nil
}

// connect also returns a time just before the SYN. It gives up at greetLimit, since the
// connection could prove nothing after that, and the dial may have other addresses to try.
func (p *Prover) connect(ctx context.Context, options ProverOptions, request noteKind) (_ net.Conn, syn time.Time, _ error) {
	patience := stepLimit
	if options.Plain != nil {
		patience = greetLimit // TCP is waiting, and reaches even a listener that is stopped
	}
	bounded, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var (
		asked      bool
		unanswered error
	)
	conn, err := options.Dial(bounded, func(port uint16) error {
		asked = true
		p.send(note{request, binary.BigEndian.AppendUint16(nil, port)}.marshal())
		if _, unanswered = p.await(ctx, noteExpecting, time.Now().Add(patience)); unanswered == nil {
			syn = time.Now()
			time.AfterFunc(greetLimit, giveUp)
		}
		return unanswered
	})
	if err == nil {
		return conn, syn, nil
	}
	if bounded.Err() != nil {
		err = syscall.ETIMEDOUT // and not package net's word for a dial that its caller has left
	}
	err = cmp.Or(unanswered, context.Cause(ctx), error(&DialError{err}))
	if asked {
		p.send(note{kind: noteWithdrawn}.marshal()) // the listener then hangs up, which ends ctx
	}
	return nil, syn, err
}

// greet sends a secret over TCP, and requires it back over RDMA.
func (p *Prover) greet(ctx context.Context, conn net.Conn, nonce token, deadline time.Time) error {
	var secret token
	_, _ = rand.Read(secret[:]) // it never fails
	if _, err := conn.Write(greeting(secret, nonce, p.ends)); err != nil {
		return err
	}
	echo, err := p.await(ctx, noteProof, deadline)
	if err == nil && subtle.ConstantTimeCompare(echo, secret[:]) == 0 {
		return violation("it does not know what was sent to the TCP port")
	}
	return err
}

func reset(conn net.Conn) {
	_ = conn.(interface{ SetLinger(int) error }).SetLinger(0) // nothing is left to do if these fail
	_ = conn.Close()
}

// await returns the body of the next note.
func (p *Prover) await(ctx context.Context, kind noteKind, deadline time.Time) ([]byte, error) {
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errSilent)
	defer cancel()
	var n note
	select {
	case n = <-p.notes:
	case <-ctx.Done():
		select {
		case n = <-p.notes: // a listener's last word comes just before it hangs up
		default:
			return nil, context.Cause(ctx)
		}
	}
	switch n.kind {
	case kind:
		return n.body, nil
	case noteUnseen:
		return nil, ErrUnseen
	}
	return nil, n.outOfTurn()
}

// A DialError says that the listener's TCP port could not be reached.
type DialError struct{ Err error }

func (e *DialError) Error() string { return "the control connection: " + e.Err.Error() }

// Unwrap returns Err.
func (e *DialError) Unwrap() error { return e.Err }
