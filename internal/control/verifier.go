package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A Verifier is the listener's trunk.ListenerGate.
type Verifier struct {
	port   *Port
	remote netip.AddrPort // the queue pair's
	proven func(net.Conn)
	send   func([]byte)
	ended  context.Context
	end    context.CancelFunc
	first  chan error // the outcome of the first proof

	mu        sync.Mutex // no other is taken under it
	step      step
	connected chan struct{}
	provenAt  time.Time
	ownPort   bool // TCP has seen the queue pair's source port
}

// A step is what a verifier is waiting for.
type step uint8

const (
	awaitingExpect step = iota
	awaitingConnected
	awaitingSecret
)

// NewVerifier returns one for the dialler of a queue pair. Proven takes the control connection over.
func (p *Port) NewVerifier(remote netip.AddrPort, proven func(net.Conn)) *Verifier {
	v := &Verifier{port: p, remote: remote, proven: proven, first: make(chan error, 1)}
	v.ended, v.end = context.WithCancel(context.Background())
	return v
}

// Bind implements trunk.Gate.
func (v *Verifier) Bind(send func([]byte)) { v.send = send }

// Close implements trunk.Gate.
func (v *Verifier) Close() { v.end() }

// Admits implements trunk.ListenerGate.
func (v *Verifier) Admits(ownPort bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return !v.provenAt.IsZero() && time.Since(v.provenAt) < proofLife+proofSlack && (v.ownPort || !ownPort)
}

// AwaitFirst returns the outcome of the first proof.
func (v *Verifier) AwaitFirst(ctx context.Context) error {
	select {
	case err := <-v.first:
		return err
	case <-v.ended.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-v.first:
		return err
	default:
		return errTrunkEnded
	}
}

// Receive implements trunk.Gate. After a proof that has failed there is no other, so a peer
// cannot have one plain connection after another held.
func (v *Verifier) Receive(raw []byte) error {
	n, err := parseNote(raw)
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case n.kind == noteExpect && v.step == awaitingExpect:
		v.step, v.connected = awaitingConnected, make(chan struct{})
		go v.run(binary.BigEndian.Uint16(n.body), v.connected, v.provenAt.IsZero())
	case n.kind == noteConnected && v.step == awaitingConnected:
		v.step = awaitingSecret
		close(v.connected)
	default:
		return n.outOfTurn()
	}
	return nil
}

func (v *Verifier) run(port uint16, connected <-chan struct{}, first bool) {
	conn, secret, err := v.verify(netip.AddrPortFrom(v.remote.Addr(), port), connected)
	answer := note{kind: noteUnseen}
	if err == nil {
		if answer = (note{noteProof, secret[:]}); first {
			v.proven(conn)
		} else {
			_ = conn.Close() // the first one stays the control connection
		}
		v.mu.Lock()
		v.step, v.provenAt, v.ownPort = awaitingExpect, time.Now(), port == v.remote.Port()
		v.mu.Unlock()
	}
	if v.send(answer.marshal()); first {
		v.first <- err
	}
}

func (v *Verifier) verify(from netip.AddrPort, connected <-chan struct{}) (net.Conn, token, error) {
	conn := v.awaitConnection(from, connected)
	if conn == nil {
		return nil, token{}, ErrUnseen
	}
	var nonce token
	_, _ = rand.Read(nonce[:]) // it never fails
	secret, ours := v.hold(conn, nonce, connected)
	if !ours {
		v.port.Release(conn)
		return nil, token{}, ErrUnseen
	}
	return conn, secret, nil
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
	for waiting := true; waiting; {
		select {
		case conn := <-arrival:
			return conn
		case <-connected:
			connected = nil
			limit.Reset(acceptLag)
		case <-limit.C:
			waiting = false
		case <-v.ended.Done():
			waiting = false
		}
	}
	if cancel(); len(arrival) > 0 {
		return <-arrival
	}
	return nil
}

// hold takes the greeting off a connection, or else leaves that as it was.
func (v *Verifier) hold(conn net.Conn, nonce token, connected <-chan struct{}) (secret token, ours bool) {
	ctx, cancel := context.WithTimeout(v.ended, holdLimit)
	defer cancel()
	select { // so that the dialler's notes cannot be late for the next proof
	case <-connected:
	case <-ctx.Done():
		return secret, false
	}
	v.send(note{noteHolding, nonce[:]}.marshal())

	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = conn.SetReadDeadline(time.Unix(1, 0))
	})
	seen := v.peekGreeting(ctx, conn)
	if !stop() {
		<-interrupted
		_ = conn.SetReadDeadline(time.Time{})
	}
	if len(seen) < greetingSize {
		return secret, false
	}
	secret = token(seen[len(magic):][:tokenSize])
	if subtle.ConstantTimeCompare(seen, greeting(secret, nonce)) == 0 {
		return secret, false
	}
	_, err := io.ReadFull(conn, seen)
	return secret, err == nil
}

// peekGreeting returns as soon as the first bytes are a greeting's, or cannot become one.
func (v *Verifier) peekGreeting(ctx context.Context, conn net.Conn) []byte {
	seen := make([]byte, greetingSize)
	for ctx.Err() == nil {
		n, err := v.port.Peek(conn, seen)
		if err != nil || n == greetingSize || !bytes.HasPrefix([]byte(magic), seen[:min(n, len(magic))]) {
			return seen[:n]
		}
		time.Sleep(time.Millisecond) // the kernel has no event for more bytes behind unread ones
	}
	return nil
}
