package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Verifier is the listener's trunk.ListenerGate.
type Verifier struct {
	port   *Port
	ends   Ends
	proven func(net.Conn)
	send   func([]byte)
	lag    time.Duration
	first  chan error // the outcome of the first proof

	// The trunk's end and the dialler's note of that name end these.
	ended, withdrawn context.Context
	end, withdraw    context.CancelFunc

	mu sync.Mutex // no other is taken under it
	// busy stays set after a proof that has failed, so a peer cannot have one plain
	// connection after another held.
	busy      bool
	last      noteKind // the dialler's
	connected chan struct{}
	provenAt  time.Time
	ownPort   bool // TCP has seen the queue pair's source port
}

// NewVerifier returns one for the dialler of a queue pair. Proven takes each control connection over.
func (p *Port) NewVerifier(ends Ends, proven func(net.Conn)) *Verifier {
	v := &Verifier{port: p, ends: ends, proven: proven, lag: acceptLag, first: make(chan error, 1)}
	v.ended, v.end = context.WithCancel(context.Background())
	v.withdrawn, v.withdraw = context.WithCancel(context.Background())
	return v
}

// Hurry has it give a connection up soon, where most go to other processes and their dials
// wait to be told. It comes before Bind.
func (v *Verifier) Hurry() { v.lag = hurriedLag }

// Bind implements trunk.Gate.
func (v *Verifier) Bind(send func([]byte)) { v.send = send }

// Close implements trunk.Gate.
func (v *Verifier) Close() { v.end() }

// Admits implements trunk.ListenerGate.
func (v *Verifier) Admits(ownPort bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	fresh := !v.provenAt.IsZero() && time.Since(v.provenAt) < proofLife+proofSlack
	return fresh && v.ended.Err() == nil && (v.ownPort || !ownPort)
}

// AwaitFirst returns the outcome of the first proof. After an error the trunk has no
// streams and gets none, so it can be ended.
func (v *Verifier) AwaitFirst(ctx context.Context) error {
	select {
	case err := <-v.first:
		return err
	case <-v.ended.Done():
	case <-ctx.Done():
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.provenAt.IsZero() {
		return nil
	}
	v.end()
	select {
	case err := <-v.first:
		return err
	default:
		return cmp.Or(context.Cause(ctx), errGivenUp)
	}
}

// Receive implements trunk.Gate.
func (v *Verifier) Receive(raw []byte) error {
	n, err := parseNote(raw)
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	replace := n.kind == noteReplace && v.last != 0
	if replace {
		n.kind = noteExpect
	}
	switch {
	case n.kind == noteExpect && !v.busy && (v.last == 0 || v.last == noteConnected):
		v.busy, v.connected = true, make(chan struct{})
		go v.run(binary.BigEndian.Uint16(n.body), v.connected, v.last == 0, replace)
	case n.kind == noteConnected && v.last == noteExpect:
		close(v.connected)
	case n.kind == noteWithdrawn && (v.last == noteExpect || v.last == noteConnected):
		v.withdraw()
	default:
		return n.outOfTurn()
	}
	v.last = n.kind
	return nil
}

// run is one proof.
func (v *Verifier) run(port uint16, connected <-chan struct{}, first, replace bool) {
	conn, secret, err := v.verify(netip.AddrPortFrom(v.ends.Dialler.Addr(), port), connected)
	answer := note{kind: noteUnseen}
	if err == nil {
		if answer = (note{noteProof, secret[:]}); first || replace {
			v.proven(conn)
		} else {
			_ = conn.Close() // it was only a proof
		}
		v.mu.Lock()
		v.busy, v.provenAt, v.ownPort = false, time.Now(), port == v.ends.Dialler.Port()
		v.mu.Unlock()
	} else if v.withdrawn.Err() != nil {
		err = errGivenUp
	}
	if v.send(answer.marshal()); first {
		v.first <- err
	}
}

// verify takes the greeting off a connection, or else releases that as it was.
func (v *Verifier) verify(from netip.AddrPort, connected <-chan struct{}) (_ net.Conn, secret token, _ error) {
	conn := v.awaitConnection(from, connected)
	if conn == nil {
		return nil, secret, ErrUnseen
	}
	defer v.port.held.Done()
	if v.ended.Err() != nil {
		v.port.release(conn)
		return nil, secret, errGivenUp
	}

	// From here on a greeting may be on its way, even if the trunk ends.
	var nonce token
	_, _ = rand.Read(nonce[:]) // it never fails
	v.send(note{noteHolding, nonce[:]}.marshal())
	seen, err := v.peekWithin(conn, holdLimit)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		seen, err = v.peekWithin(conn, lastLook)
	}
	secret, ours := parseGreeting(seen, nonce, v.ends)
	if ours {
		if _, err = io.ReadFull(conn, seen); err == nil {
			return conn, secret, nil
		}
	}
	if ours || errors.Is(err, syscall.ECONNRESET) { // which the peek has taken, so a program would read an EOF
		_ = conn.Close()
		return nil, secret, errGivenUp
	}
	v.port.release(conn)
	return nil, secret, ErrUnseen
}

// awaitConnection returns nil if none comes.
func (v *Verifier) awaitConnection(from netip.AddrPort, connected <-chan struct{}) net.Conn {
	arrival, cancel := v.port.expect(from)
	if arrival == nil {
		return nil
	}
	v.send(note{kind: noteExpecting}.marshal())
	limit := time.NewTimer(stepLimit)
	defer limit.Stop()
	for {
		select {
		case conn := <-arrival:
			return conn
		case <-connected:
			connected = nil
			limit.Reset(v.lag)
			continue
		case <-limit.C:
		case <-v.withdrawn.Done():
		case <-v.ended.Done():
		}
		if cancel(); len(arrival) > 0 {
			return <-arrival
		}
		return nil
	}
}

// peekWithin returns as soon as the first bytes are as many as a greeting's, or cannot become
// one. It times out early if the dialler withdraws, or the listener closes.
func (v *Verifier) peekWithin(conn net.Conn, limit time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(v.port.open, limit)
	defer cancel()
	defer context.AfterFunc(v.withdrawn, cancel)()
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = conn.SetReadDeadline(time.Unix(1, 0)) // if it is closed, the peek knows
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = conn.SetReadDeadline(time.Time{})
		}
	}()

	seen := make([]byte, greetingSize)
	for {
		n, err := v.port.peek(conn, seen)
		if err != nil || n == greetingSize || !strings.HasPrefix(magic, string(seen[:min(n, len(magic))])) {
			return seen[:n], err
		}
		time.Sleep(time.Millisecond) // the kernel has no event for more bytes behind unread ones
	}
}
