package qpstream

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// IWARP is rsockets' framing for devices that have no immediate data: a message is the
// first word of a SEND, after the RDMA write that it announces.
type IWARP struct {
	// Dialled says that this end has to speak first.
	Dialled bool
}

const (
	wordSize = 4
	// withDescriptor marks a grant that follows a descriptor. It belongs to the extension.
	withDescriptor rsocket.Message = 1 << 28
	// siwZeroCopy is the size from which siw gives TCP the very pages of an unsignalled request.
	siwZeroCopy = 4 << 10
)

// Requests is a write, a SEND and a fence.
func (IWARP) Requests() int { return 3 }

// Capacity has room for those, and for the opening.
func (f IWARP) Capacity(capacity verbs.Capacity) verbs.Capacity {
	capacity.SendDepth = capacity.SendDepth*f.Requests() + maxNudges
	capacity.Inline = max(capacity.Inline, rsocket.DescriptorSize)
	return capacity
}

func (f IWARP) newFramer(s *Stream) (framer, error) {
	if inline := s.qp.MaxInline(); inline < wordSize {
		return nil, fmt.Errorf("%w: iWARP needs %d inline bytes, and the device grants %d", verbs.ErrNotOffered, wordSize, inline)
	}
	sink, err := s.qp.Alloc(1, verbs.RemoteWrite) // on iWARP a read's answer lands as a write does
	if err != nil {
		return nil, err
	}
	return &iwarpFramer{stream: s, sink: sink.Segment(0, 1), opening: opening{dialled: f.Dialled, holding: !f.Dialled}, nextEntry: 1}, nil
}

type iwarpFramer struct {
	stream *Stream
	sink   verbs.Segment
	peer   iwarpPeer
	opening

	batch     []verbs.SendRequest
	sends     []byte // the payloads of the batch's SENDs
	nextEntry int    // of our table; the Hello stands for the first
}

// An iwarpPeer is what differs between C and this library.
type iwarpPeer struct {
	// fence follows each signalled request. A completion may mean only that TCP has the
	// bytes. That of a read means what it does on RoCE: the peer's device has placed all
	// before it. C serves no reads, and so has no fence.
	fence []verbs.SendRequest
	// signalFrom is the size of a write that must be signalled, so that TCP takes a copy:
	// with no fence, nothing says when it is done with the ring.
	signalFrom uint32
	// descriptorBit goes on a grant that follows a descriptor.
	descriptorBit rsocket.Message
	// published reports whether a grant comes with the descriptor in entry.
	published func(grant rsocket.Message, entry []byte) bool
}

func (f *iwarpFramer) meet(peer rsocket.Hello) {
	if !peer.Extended() {
		f.peer = iwarpPeer{signalFrom: siwZeroCopy, published: func(_ rsocket.Message, entry []byte) bool {
			// C does not say, and a later descriptor may be landing now. Its length comes last.
			return atomic.LoadUint32(uverbs.View[uint32](entry[len(entry)-wordSize:])) != 0
		}}
		return
	}
	// An empty read would do, but Linux 6.12's siw fails it whenever it cannot answer at once.
	fence := verbs.SendRequest{Op: verbs.OpRead, Segments: []verbs.Segment{f.sink}, Remote: remoteOf(peer.Table)}
	f.peer = iwarpPeer{
		fence: []verbs.SendRequest{fence}, signalFrom: math.MaxUint32, descriptorBit: withDescriptor,
		published: func(grant rsocket.Message, _ []byte) bool { return grant&withDescriptor != 0 },
	}
}

// windowAccess lets the peer's fence read the base window and tables, which hold only
// what that peer has sent.
func (*iwarpFramer) windowAccess() verbs.Access { return verbs.RemoteWrite | verbs.RemoteRead }

func (*iwarpFramer) maxPayload(size int) int { return max(0, size-wordSize) }

func (f *iwarpFramer) PostSend(requests []verbs.SendRequest) (int, error) {
	for _, request := range requests {
		if f.holding { // the caller uses these again
			request.Inline, request.Segments = slices.Clone(request.Inline), slices.Clone(request.Segments)
		}
		f.translate(request)
	}
	if f.holding {
		return len(requests), nil
	}
	return len(requests), f.flush()
}

func (f *iwarpFramer) flush() (err error) {
	if len(f.batch) > 0 {
		_, err = f.stream.qp.PostSend(f.batch)
	}
	clear(f.batch) // lets go of the caller's buffer
	f.batch, f.sends = f.batch[:0], f.sends[:0]
	return err
}

func (f *iwarpFramer) translate(r verbs.SendRequest) {
	filler, word := r.ID|fillerBit, rsocket.Message(r.Immediate)
	if r.Op == verbs.OpSendImmediate {
		f.addSend(filler, word, r.Inline)
	} else {
		writes := len(r.Inline) > 0 || len(r.Segments) > 0
		if writes || r.Op == verbs.OpWrite {
			f.addWrite(filler, r)
		}
		if writes && word.Op() == rsocket.OpGrant {
			word |= f.peer.descriptorBit
		}
		if r.Op == verbs.OpWriteImmediate {
			f.addSend(filler, word, nil)
		}
	}
	if r.Flags&verbs.Signaled != 0 {
		f.batch = append(f.batch, f.peer.fence...)
		last := &f.batch[len(f.batch)-1]
		last.ID, last.Flags = r.ID, verbs.Signaled
	}
}

func (f *iwarpFramer) addWrite(id verbs.RequestID, r verbs.SendRequest) {
	write := verbs.SendRequest{ID: id, Op: verbs.OpWrite, Inline: r.Inline, Segments: r.Segments, Remote: r.Remote}
	if len(r.Segments) > 0 && r.Segments[0].Length >= f.peer.signalFrom {
		write.Flags = verbs.Signaled
	}
	f.batch = append(f.batch, write)
}

// addSend uses the byte order of the host, as C does.
func (f *iwarpFramer) addSend(id verbs.RequestID, word rsocket.Message, payload []byte) {
	start := len(f.sends)
	f.sends = append(binary.NativeEndian.AppendUint32(f.sends, uint32(word)), payload...)
	f.batch = append(f.batch, verbs.SendRequest{ID: id, Op: verbs.OpSend, Inline: f.sends[start:]})
}

func (f *iwarpFramer) receive(c *verbs.Completion, buffer []byte) error {
	if !f.heard {
		f.firstHeard()
	}
	if c.Length < wordSize || c.Length > receiveSize {
		return rsocket.Violation(fmt.Sprintf("it sent a SEND of %d bytes, which holds no message", c.Length))
	}
	m := message{Message: rsocket.Message(binary.NativeEndian.Uint32(buffer)), payload: buffer[wordSize:c.Length]}
	// Nothing tells of the write before a SEND, so its length is taken on trust. A lie
	// exposes only what the peer itself has left in its window.
	switch entry := f.stream.memory.table[f.nextEntry*rsocket.DescriptorSize:][:rsocket.DescriptorSize]; {
	case len(m.payload) > 0:
		m.length = len(m.payload)
	case m.Op() == rsocket.OpData:
		m.length = m.Value()
	case m.Op() == rsocket.OpDataGrant:
		data, _ := m.Split()
		m.length = data.Value()
	case m.Op() == rsocket.OpGrant && f.peer.published(m.Message, entry):
		m.length = rsocket.DescriptorSize
		f.nextEntry = (f.nextEntry + 1) % rsocket.TableEntries
		defer clear(entry) // the peer writes it again only when we have filled that buffer
	}
	return f.stream.dialect.receive(m)
}

// goodbyeCompleted lingers unless a fence has vouched for the goodbye. It may still be in
// TCP's buffer, which a closed socket drops when a grant comes.
func (f *iwarpFramer) goodbyeCompleted() {
	switch s := f.stream; {
	case len(f.peer.fence) > 0:
		s.Stop(nil)
	case s.Err() == nil: // a peer that has broken the protocol has only a reset's time
		s.Linger(socket.LingerLimit)
	}
}
