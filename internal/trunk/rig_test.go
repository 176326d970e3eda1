package trunk

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A rig is a dialler and a listener in a bubble.
type rig struct {
	*testing.T
	link     link
	options  Options // the dialler's
	dialer   Dialer[int]
	listener *Listener
	broken   chan error

	mu       sync.Mutex
	carriers []*testCarrier // the dialling ends
	streams  []*Stream
	raw      []*rawPeer
}

// over runs a test, and then requires that closing the streams leaves nothing behind.
func over(t *testing.T, l link, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, link: l, broken: make(chan error, 16)}
		if l.placing {
			r.options.Mappings = testMappings
		}
		r.listen(r.options)
		defer r.finish()
		test(r)
	})
}

func (r *rig) listen(options Options) {
	r.listener = NewListener(options, func(_ netip.AddrPort, err error) { r.broken <- err })
}

func (r *rig) finish() {
	r.listener.Close()
	for _, s := range r.streams {
		s.Reset()
	}
	for _, c := range r.carriers {
		c.stop(false)
		c.peer.stop(false)
	}
	for _, p := range r.raw { // they answer no final frame
		p.fail()
	}
	time.Sleep(3 * IdleLimit)
	synctest.Wait()
	for _, c := range r.carriers {
		if !assert.True(r, c.isReleased() && c.peer.isReleased(), "a trunk is left") {
			c.fail()
		}
		assert.Zero(r, c.placer.Registered()+c.peer.placer.Registered(), "a mapping is left")
		assert.Zero(r, c.subscribers.Load()+c.peer.subscribers.Load(), "a subscription is left")
	}
	assert.Empty(r, r.dialer.groups)
	assert.Empty(r, r.listener.trunks)
	assert.Empty(r, r.listener.blocked)
	assert.Empty(r, r.listener.options.Ports.byHost)
	assert.Zero(r, r.listener.queued)
	assert.Zero(r, budgetInUse.Load())
	assert.Empty(r, r.broken)
}

func (r *rig) newCarrier() *testCarrier {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, _ := r.link.connect()
	r.carriers = append(r.carriers, c)
	return c
}

func (r *rig) connect(context.Context) (Carrier, error) {
	c := r.newCarrier()
	if err := r.listener.Serve(c.peer, func() {}); err != nil {
		c.released, c.peer.released = true, true
		return nil, err
	}
	return c, nil
}

// claim is an Attempt.
type claim func() error

func (claim) Expecting(func() bool) {}
func (c claim) Claim() error        { return c() }

func (r *rig) request() Request {
	return Request{Options: r.options, Connect: r.connect, ConnectSpare: r.connect, Attempt: claim(func() error { return nil })}
}

func (r *rig) adopt(s *Stream, err error) (*Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.streams = append(r.streams, s)
	}
	return s, err
}

func (r *rig) try(ctx context.Context, key int, request Request) (*Stream, error) {
	return r.adopt(r.dialer.Dial(ctx, key, request))
}

func (r *rig) dial(key int) *Stream {
	s, err := r.try(r.Context(), key, r.request())
	require.NoError(r, err)
	return s
}

// A dialling is a dial that may be waiting.
type dialling struct {
	done   chan struct{}
	stream *Stream
	err    error
}

func (r *rig) begin(ctx context.Context, key int, request Request) *dialling {
	d := &dialling{done: make(chan struct{})}
	go func() {
		defer close(d.done)
		d.stream, d.err = r.try(ctx, key, request)
	}()
	synctest.Wait()
	return d
}

func (d *dialling) waiting() bool {
	synctest.Wait()
	select {
	case <-d.done:
		return false
	default:
		return true
	}
}

func (d *dialling) result() error {
	<-d.done
	return d.err
}

func (r *rig) accept() *Stream {
	s, err := r.adopt(r.listener.Accept())
	require.NoError(r, err)
	return s
}

func (r *rig) pair() (client, server *Stream) { return r.dial(0), r.accept() }

func (r *rig) backlog() int {
	synctest.Wait()
	r.listener.mu.Lock()
	defer r.listener.mu.Unlock()
	return len(r.listener.backlog)
}

var noise = func() []byte {
	bytes := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bytes)
	return bytes
}()

func (r *rig) write(s *Stream, data []byte) {
	_, err := s.Write(data)
	assert.NoError(r, err)
}

// fill writes until that blocks, and returns what was taken.
func (r *rig) fill(s *Stream, piece int) []byte {
	require.NoError(r, s.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
	for total := 0; ; {
		n, err := s.Write(noise[total:][:piece])
		if total += n; err != nil {
			require.NoError(r, s.SetWriteDeadline(time.Time{}))
			return noise[:total]
		}
	}
}

func (r *rig) requireCarries(from, to *Stream, size int) {
	r.Helper()
	var writing sync.WaitGroup
	writing.Go(func() { r.write(from, noise[:size]) })
	got := make([]byte, size)
	_, err := io.ReadFull(to, got)
	require.NoError(r, err)
	require.True(r, bytes.Equal(noise[:size], got))
	writing.Wait()
}

// requireRest reads to the end, which is an EOF if the cause is nil.
func (r *rig) requireRest(s *Stream, want []byte, cause error) {
	r.Helper()
	got, err := io.ReadAll(s)
	require.ErrorIs(r, err, cause)
	require.True(r, bytes.Equal(want, got), "%d bytes were written, and %d read", len(want), len(got))
}

// A rawPeer is the end of a carrier at which a test makes the frames itself. It hangs up
// when the trunk does.
type rawPeer struct {
	*testCarrier
	deaf  bool
	heard []byte
	room  chan struct{}
}

func (r *rig) newRawPeer(c *testCarrier) *rawPeer {
	p := &rawPeer{testCarrier: c, room: make(chan struct{}, 1)}
	r.raw = append(r.raw, p)
	c.Start(p)
	return p
}

func (r *rig) rawDialler() *rawPeer {
	c := r.newCarrier()
	require.NoError(r, r.listener.Serve(c.peer, func() {}))
	return r.newRawPeer(c)
}

// rawListener has a dial wait for its answer.
func (r *rig) rawListener() (*rawPeer, *dialling) {
	c, request := r.newCarrier(), r.request()
	p, used := r.newRawPeer(c.peer), false
	request.Connect = func(context.Context) (Carrier, error) {
		if used {
			return nil, errors.New("no second trunk")
		}
		used = true
		return c, nil
	}
	return p, r.begin(r.Context(), -1, request)
}

func (p *rawPeer) Ready() {
	for !p.deaf && p.Buffered() > 0 {
		bytes := p.Peek()
		p.heard = append(p.heard, bytes...)
		p.Consume(len(bytes))
	}
	p.Released()
}

func (p *rawPeer) Failed(error) { p.Close() }

func (*rawPeer) Unanswered() {}
func (p *rawPeer) Offer()    { p.Ready() }
func (*rawPeer) Moved()      {}

// Released wakes the sender.
func (p *rawPeer) Released() {
	select {
	case p.room <- struct{}{}:
	default:
	}
}

func encode(frames ...frame) (wire []byte) {
	for _, f := range frames {
		var header [HeaderSize]byte
		f.encode(&header)
		switch wire = append(wire, header[:]...); f.kind {
		case framePlace:
			wire = append(append(wire, make([]byte, placeSize)...), noise[:f.value]...)
		case frameData, frameNote:
			wire = append(wire, noise[:f.value]...)
		case frameMap, frameRekey:
			wire = append(wire, mapBody(int64(f.value)*page, page, page)...)
		}
	}
	return wire
}

// send returns when the trunk has dealt with the frames, or has hung up.
func (p *rawPeer) send(frames ...frame) { p.sendBytes(encode(frames...)) }

func (p *rawPeer) sendBytes(wire []byte) {
	defer synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		n := min(len(wire), p.Room(0))
		p.Send(nil, wire[:n])
		p.Flush(true)
		if wire = wire[n:]; len(wire) == 0 {
			return
		}
		p.mu.Unlock()
		<-p.room
		p.mu.Lock()
	}
}

// frames returns those that have come since the last call.
func (p *rawPeer) frames(t *testing.T) (frames []frame) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.heard) > 0 {
		f, err := decodeFrame((*[HeaderSize]byte)(p.heard))
		require.NoError(t, err)
		if frames, p.heard = append(frames, f), p.heard[HeaderSize+f.smallBody():]; f.kind == frameData {
			p.heard = p.heard[f.value:]
		}
	}
	return frames
}

func (p *rawPeer) open(id streamID) {
	p.send(frame{frameOpen, testMappings << mappingsShift, id})
	p.send(frame{frameConfirm, 0, id})
}

// requireBroken requires that the listener has ended the peer's trunk, and has said why.
func (r *rig) requireBroken(p *rawPeer, complaint string) {
	r.Helper()
	synctest.Wait()
	require.Len(r, r.broken, 1)
	err := <-r.broken
	require.ErrorIs(r, err, syscall.EPROTO)
	require.ErrorContains(r, err, complaint)
	require.True(r, p.isReleased())
}
