package control

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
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

	// These are for the first proof alone.

	// Claim precedes Dial, since the server may come to accept that connection.
	Claim func() error
	// Proven takes the control connection over.
	Proven func(net.Conn)
	// Unseen takes over a connection that has led elsewhere. Nothing has been sent on it.
	Unseen func(_ net.Conn, why error)
}

// A Prover is the dialler's trunk.DiallerGate.
type Prover struct {
	send  func([]byte)
	notes chan note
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
func NewProver(options ProverOptions) *Prover {
	p := &Prover{options: options, notes: make(chan note, 2)}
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
	conn, err := p.prove(ctx, first.Unseen)
	if err != nil {
		return err
	}
	first.Proven(conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.provenAt, p.options = begun, ProverOptions{Dial: first.Dial} // lets go of the first dial
	return nil
}

// Pass renews an old proof, and waits for that only if it has run out. It implements
// trunk.DiallerGate.
func (p *Prover) Pass(ctx context.Context) error {
	p.mu.Lock()
	age := time.Since(p.provenAt)
	if age >= proofLife/2 && p.running == nil {
		p.renew()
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

// renew needs the lock. A proof that fails stays in running, and is the answer for good.
func (p *Prover) renew() {
	running, begun := &proof{done: make(chan struct{})}, time.Now()
	p.running = running
	netns.Go(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
		defer cancel()
		conn, err := p.prove(ctx, func(conn net.Conn, _ error) { _ = conn.Close() })
		if err == nil {
			_ = conn.Close() // the first one stays the control connection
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

func (p *Prover) prove(ctx context.Context, unseen func(net.Conn, error)) (net.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.ended, func() { cancel(errTrunkEnded) })()

	var asked error
	conn, err := p.options.Dial(ctx, func(port uint16) error {
		p.send(note{noteExpect, binary.BigEndian.AppendUint16(nil, port)}.marshal())
		_, asked = p.await(ctx, noteExpecting, stepLimit)
		return asked
	})
	switch {
	case asked != nil:
		return nil, asked
	case err != nil:
		return nil, &DialError{err}
	}

	p.send(note{kind: noteConnected}.marshal())
	connected := time.Now()
	nonce, err := p.await(ctx, noteHolding, secretLimit)
	if err == nil && time.Since(connected) > secretLimit {
		err = errSilent
	}
	if err != nil {
		unseen(conn, err)
		return nil, err
	}
	// From here on the connection can never be used as plain TCP.
	if err := p.shareSecret(ctx, conn, token(nonce)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (p *Prover) shareSecret(ctx context.Context, conn net.Conn, nonce token) error {
	var secret token
	_, _ = rand.Read(secret[:]) // it never fails
	if _, err := conn.Write(greeting(secret, nonce)); err != nil {
		return err
	}
	echo, err := p.await(ctx, noteProof, holdLimit)
	if err == nil && subtle.ConstantTimeCompare(echo, secret[:]) == 0 {
		return violation("it does not know what was sent to the TCP port")
	}
	return err
}

var errSilent = fmt.Errorf("%w: the peer did not answer during the proof of its TCP port", syscall.ETIMEDOUT)

// await returns the body of the next note.
func (p *Prover) await(ctx context.Context, kind noteKind, limit time.Duration) ([]byte, error) {
	var n note
	select {
	case n = <-p.notes:
	case <-time.After(limit):
		return nil, errSilent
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
