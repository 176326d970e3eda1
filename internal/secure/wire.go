package secure

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Carrier is a transport's connection. Its errors are bare causes, and a Write that
// fails says exactly how much it took.
type Carrier interface {
	io.ReadWriteCloser
	CloseRead() error
	CloseWrite() error
	Reset()
	// Drain waits until the carrier needs this process no more for what was written.
	Drain(context.Context) error
	// Readable reports whether Read would return at once.
	Readable() bool
	// AwaitLayer waits for done as Close would for the peer, and reports whether it came
	// before a pause as long as the limit.
	AwaitLayer(done context.Context, limit time.Duration) bool
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// maxUnsent is room for the rest of one record, and for the key updates of a peer that
// asks for them and does not read.
const maxUnsent = 4 * maxRecord

var longAgo = time.Unix(1, 0)

// A wire is a carrier as crypto/tls sees it. That cannot go on after a record has been
// cut short, so a wire's Write never times out: it keeps the rest, and sends it in the
// background.
type wire struct {
	carrier   Carrier
	hangingUp sync.Once

	// These are the reader's.
	nonblocking bool
	sawEOF      bool

	mu       sync.Mutex
	deadline time.Time // the carrier's for writing, whenever nothing is unsent
	unsent   []byte
	sent     chan struct{} // nil unless the background is sending, and closed when it stops
	err      error         // of the background
}

func newWire(carrier Carrier) *wire { return &wire{carrier: carrier} }

func (w *wire) Read(p []byte) (int, error) {
	if w.nonblocking && !w.carrier.Readable() {
		return 0, os.ErrDeadlineExceeded
	}
	n, err := w.carrier.Read(p)
	w.sawEOF = errors.Is(err, io.EOF)
	return n, err
}

// Write has one caller at a time, by crypto/tls's lock.
func (w *wire) Write(p []byte) (n int, err error) {
	if sending, err := w.pending(); err != nil {
		return 0, err
	} else if sending == nil {
		if n, err = w.carrier.Write(p); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unsent) > maxUnsent {
		return n, socket.ErrBrokenPipe
	}
	w.unsent = append(w.unsent, p[n:]...)
	if w.sent == nil && w.err == nil {
		w.sent = make(chan struct{})
		_ = w.carrier.SetWriteDeadline(time.Time{}) // if it is closed, Write says so
		go w.sendRest()
	}
	return len(p), w.err
}

func (w *wire) sendRest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.unsent) > 0 && w.err == nil {
		rest := w.unsent
		w.unsent = nil
		w.mu.Unlock()
		_, err := w.carrier.Write(rest)
		w.mu.Lock()
		if errors.Is(err, net.ErrClosed) {
			err = socket.ErrBrokenPipe
		}
		w.err = err
	}
	_ = w.carrier.SetWriteDeadline(w.deadline)
	close(w.sent)
	w.sent = nil
}

// pending returns a channel to wait on if bytes are unsent, or why they never will be.
func (w *wire) pending() (sending <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent, w.err
}

// handOver is the carrier's Drain, with the unsent bytes included.
func (w *wire) handOver(ctx context.Context) error {
	if sending, _ := w.pending(); sending != nil {
		select {
		case <-sending:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if _, err := w.pending(); err != nil {
		return err
	}
	return w.carrier.Drain(ctx)
}

// limitWrites sets the time after which Write leaves its bytes to the background.
func (w *wire) limitWrites(t time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deadline = t
	if w.sent == nil {
		_ = w.carrier.SetWriteDeadline(t) // if it is closed, Write says so
	}
}

func (w *wire) hangUp() { w.hangingUp.Do(func() { _ = w.carrier.Close() }) }
func (w *wire) reset()  { w.hangingUp.Do(w.carrier.Reset) }

// Close is for a handshake whose context has ended.
func (w *wire) Close() error {
	w.reset()
	return nil
}

func (w *wire) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(w.carrier.LocalAddr()) }
func (w *wire) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(w.carrier.RemoteAddr()) }

// The deadlines are the Stream's. crypto/tls would set its own for close_notify.

func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }
