// Package control gives a trunk on RDMA the trust of TCP. The dialler opens a control
// connection to the listener's TCP port, and both ends show that this connection and the
// queue pair join the same two processes. docs/reference/protocol.md has the exchange.
//
// The two ends talk in notes, which the trunk carries over RDMA. Only the secret goes over TCP.
package control

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A note is one byte of kind, and what that calls for.
type noteKind byte

const (
	noteExpect    noteKind = iota + 1 // the dialler's source port
	noteExpecting                     // the dialler may connect
	noteConnected                     // it has
	noteHolding                       // a nonce
	noteProof                         // the secret
	noteUnseen                        // the connection has not come to this listener
	noteWithdrawn                     // the dialler will send no greeting
	noteReplace                       // as noteExpect, for a connection that is to be the control connection
)

const tokenSize = 16

type token [tokenSize]byte

// noteSizes has those of the notes' bodies.
var noteSizes = map[noteKind]int{
	noteExpect: 2, noteExpecting: 0, noteConnected: 0, noteHolding: tokenSize, noteProof: tokenSize, noteUnseen: 0,
	noteWithdrawn: 0, noteReplace: 2,
}

type note struct {
	kind noteKind
	body []byte
}

func (n note) marshal() []byte { return append([]byte{byte(n.kind)}, n.body...) }

func parseNote(raw []byte) (note, error) {
	n := note{noteKind(raw[0]), slices.Clone(raw[1:])} // a trunk has no empty notes
	if size, known := noteSizes[n.kind]; !known || size != len(n.body) {
		return n, violation(fmt.Sprintf("it sent a note of kind %d with %d bytes", n.kind, len(n.body)))
	}
	return n, nil
}

func (n note) outOfTurn() error { return violation(fmt.Sprintf("it sent note %d out of turn", n.kind)) }

func violation(what string) error {
	return &socket.Error{Errno: syscall.EPROTO, Cause: "the peer broke the protocol of the control connection: " + what}
}

// Ends are the addresses and ports of the queue pair on which a trunk has begun.
type Ends struct{ Dialler, Listener netip.AddrPort }

func (e Ends) marshal() (raw []byte) {
	for _, end := range []netip.AddrPort{e.Dialler, e.Listener} {
		address := end.Addr().As16()
		raw = binary.BigEndian.AppendUint16(append(raw, address[:]...), end.Port())
	}
	return raw
}

// A greeting is the first that the dialler sends over TCP: the magic, a secret of its own,
// and a tag that shows that it has seen the nonce. The nonce itself would let whoever holds
// the RDMA port choose bytes for a TCP server. Without the ends it could pass a proof on to the
// server that NAT leads to, over a queue pair of its own.
const (
	magic        = "\x00rconnct"
	greetingSize = len(magic) + 2*tokenSize
)

func greeting(secret, nonce token, ends Ends) []byte {
	tag := sha256.Sum256(slices.Concat(secret[:], nonce[:], ends.marshal()))
	return slices.Concat([]byte(magic), secret[:], tag[:tokenSize])
}

func parseGreeting(raw []byte, nonce token, ends Ends) (secret token, right bool) {
	if len(raw) != greetingSize {
		return secret, false
	}
	secret = token(raw[len(magic):][:tokenSize])
	return secret, subtle.ConstantTimeCompare(raw, greeting(secret, nonce, ends)) == 1
}

const (
	// proofLife is how long a proof lets a trunk take new streams. A dial renews one that
	// is half as old, and the listener allows proofSlack for opens that are on their way.
	proofLife, proofSlack = time.Minute, 10 * time.Second

	// acceptLag is how long a listener looks for a connection that its dialler has made.
	acceptLag, hurriedLag = 250 * time.Millisecond, 20 * time.Millisecond

	// These keep a greeting from Accept. A dialler sends it within greetLimit of its SYN, or
	// never, and resets the connection at echoLimit, which stops TCP from sending it again.
	// The listener counts holdLimit from the connection's arrival, and so from no sooner.
	greetLimit, echoLimit, holdLimit = 2 * time.Second, 4 * time.Second, 5 * time.Second
	// lastLook follows holdLimit, which the listener's process may have spent stopped.
	lastLook = 250 * time.Millisecond

	// stepLimit is how long either end waits for any other step.
	stepLimit = 30 * time.Second
)

// ErrUnseen says that TCP and RDMA do not reach the same listener.
var ErrUnseen = errors.New("the TCP port leads to another listener than the RDMA port does")

var (
	errGivenUp = fmt.Errorf("%w: the peer has given up the proof of the TCP port", syscall.ECONNREFUSED)
	errSilent  = fmt.Errorf("%w: the peer did not answer during the proof of the TCP port", syscall.ETIMEDOUT)
)
