package qpstream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// This file is rsockets' variant for iWARP, which has no immediate data: a message
// is the first word of a SEND, after the RDMA write that it announces. The rest of
// the package posts, and is shown, what it would be on RoCE.

// IWARPRequests is how many of the device's requests one of a stream's can become.
const IWARPRequests = 3

const (
	wordSize = 4
	// withDescriptor marks a grant that follows a descriptor. It belongs to the extension.
	withDescriptor rsocket.Message = 1 << 28
	// fillerBit marks the ID of a request whose success is of no interest.
	fillerBit = 1 << 31
	// zeroCopySize is where siw starts to lend TCP the pages of an unsignalled request.
	zeroCopySize = 4 << 10

	// The dialler nudges a silent peer after firstNudge, then ever more rarely, and
	// for the last time when it hears from that peer.
	firstNudge, maxNudges = 10 * time.Millisecond, 10
	// openingWait is how long the other end holds back for the dialler's first message.
	openingWait = 2 * time.Second
)

// An iwarpPair translates a stream's requests. The stream's lock guards it.
type iwarpPair struct {
	Pair
	extended bool
	// fence reads one byte of the peer's table into a page of ours. An empty read would
	// do, but Linux 6.12's siw fails it whenever it cannot answer at once.
	fence verbs.SendRequest

	heard  bool // a message has come
	nudges int
	// While holding, requests stay in the batch.
	dialled, holding bool

	batch     []verbs.SendRequest
	sends     []byte // the payloads of the batch's SENDs
	nextEntry int    // of our table; the Hello stands for the first
}

// IWARPCapacity is what the device must give for a stream to have this capacity.
func IWARPCapacity(capacity verbs.Capacity) verbs.Capacity {
	capacity.SendDepth = capacity.SendDepth*IWARPRequests + maxNudges
	capacity.Inline = max(capacity.Inline, rsocket.DescriptorSize)
	return capacity
}

// CreateIWARPPair is a Connector's CreatePair on iWARP, given the one that makes
// plain pairs. Its CQs need IWARPRequests times the entries that the pool asks for.
func CreateIWARPPair(create func(verbs.Capacity) (Pair, error), capacity verbs.Capacity, dialled bool) (Pair, error) {
	pair, err := create(IWARPCapacity(capacity))
	if err != nil {
		return nil, err
	}
	if inline := pair.MaxInline(); inline < wordSize {
		return nil, errors.Join(
			fmt.Errorf("%w: iWARP needs %d inline bytes, and the device grants %d", verbs.ErrNotOffered, wordSize, inline), pair.Close())
	}
	sink, err := pair.Alloc(1, verbs.RemoteWrite) // on iWARP an answer lands as a write does
	if err != nil {
		return nil, errors.Join(err, pair.Close())
	}
	fence := verbs.SendRequest{Op: verbs.OpRead, Segments: []verbs.Segment{sink.Segment(0, 1)}}
	return &iwarpPair{Pair: pair, fence: fence, dialled: dialled, holding: !dialled, nextEntry: 1}, nil
}

// Alloc lets the peer's fence read the base window and table, which hold only what
// that peer has sent.
func (p *iwarpPair) Alloc(size int, access verbs.Access) (Memory, error) {
	if access&verbs.RemoteWrite != 0 {
		access |= verbs.RemoteRead
	}
	return p.Pair.Alloc(size, access)
}

func (p *iwarpPair) PostSend(requests []verbs.SendRequest) (int, error) {
	for _, request := range requests {
		if p.holding { // the caller uses these again
			request.Inline, request.Segments = slices.Clone(request.Inline), slices.Clone(request.Segments)
		}
		p.translate(request)
	}
	if p.holding {
		return len(requests), nil
	}
	return len(requests), p.flush()
}

func (p *iwarpPair) flush() (err error) {
	if len(p.batch) > 0 {
		_, err = p.Pair.PostSend(p.batch)
	}
	clear(p.batch) // lets go of the caller's buffer
	p.batch, p.sends = p.batch[:0], p.sends[:0]
	return err
}

func (p *iwarpPair) translate(r verbs.SendRequest) {
	filler, message := r.ID|fillerBit, rsocket.Message(r.Immediate)
	if r.Op == verbs.OpSendImmediate {
		p.addSend(filler, message, r.Inline)
	} else {
		writes := len(r.Inline) > 0 || len(r.Segments) > 0
		if writes || r.Op == verbs.OpWrite {
			p.addWrite(filler, r)
		}
		if writes && p.extended && message.Op() == rsocket.OpGrant {
			message |= withDescriptor
		}
		if r.Op == verbs.OpWriteImmediate {
			p.addSend(filler, message, nil)
		}
	}
	if r.Flags&verbs.Signaled == 0 {
		return
	}
	// A completion may mean only that TCP has the bytes. That of a read means
	// what it does on RoCE: the peer's device has placed all before it. C serves none.
	if p.extended {
		p.batch = append(p.batch, p.fence)
	}
	last := &p.batch[len(p.batch)-1]
	last.ID, last.Flags = r.ID, verbs.Signaled
}

func (p *iwarpPair) addWrite(id verbs.RequestID, r verbs.SendRequest) {
	write := verbs.SendRequest{ID: id, Op: verbs.OpWrite, Inline: r.Inline, Segments: r.Segments, Remote: r.Remote}
	// With no read to say when TCP is done with the ring, it has to take a copy.
	if !p.extended && len(r.Segments) > 0 && r.Segments[0].Length >= zeroCopySize {
		write.Flags = verbs.Signaled
	}
	p.batch = append(p.batch, write)
}

// addSend uses the byte order of the host, as C does.
func (p *iwarpPair) addSend(id verbs.RequestID, message rsocket.Message, payload []byte) {
	start := len(p.sends)
	p.sends = append(binary.NativeEndian.AppendUint32(p.sends, uint32(message)), payload...)
	p.batch = append(p.batch, verbs.SendRequest{ID: id, Op: verbs.OpSend, Inline: p.sends[start:]})
}

func isFiller(id verbs.RequestID) bool { return id&fillerBit != 0 }

// meetOnIWARP ends Meet.
func (s *Stream) meetOnIWARP(peer rsocket.Hello) {
	if p, ok := s.pair.(*iwarpPair); ok {
		p.fence.Remote = remoteOf(peer.Table)
		p.extended, s.maxSend = s.extended, max(0, s.maxSend-wordSize)
	}
}

// helloOnIWARP gives C's dialler no credits until our first grant. What reaches siw
// while it is still accepting lies unread until more comes, and C does not nudge.
// This way its data comes later, and is that nudge.
func (s *Stream) helloOnIWARP(hello rsocket.Hello) rsocket.Hello {
	if p, ok := s.pair.(*iwarpPair); ok && !p.dialled && !p.extended {
		hello.Credits = 0
	}
	return hello
}

// startOnIWARP begins the opening, in which the dialler speaks first: bytes right
// behind the reply would fail its handshake.
func (s *Stream) startOnIWARP() {
	switch p, ok := s.pair.(*iwarpPair); {
	case ok && p.dialled:
		s.unlessHeard(p, firstNudge, s.keepNudging)
	case ok:
		// C says nothing until its application does, but is past the handshake by then.
		s.unlessHeard(p, openingWait, s.stopHolding)
	}
}

func (s *Stream) unlessHeard(p *iwarpPair, wait time.Duration, act func(*iwarpPair)) {
	time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !p.heard && !s.stopping {
			act(p)
		}
	})
}

// nudge sends an empty write. What reaches siw while it is still accepting lies
// unread until more comes.
func (s *Stream) nudge(p *iwarpPair) {
	p.addWrite(sendID(s.seat.serial, 0)|fillerBit, verbs.SendRequest{})
	if err := p.flush(); err != nil {
		s.stop(localFailure(err))
	}
}

func (s *Stream) keepNudging(p *iwarpPair) {
	s.nudge(p)
	if p.nudges++; p.nudges < maxNudges-1 {
		s.unlessHeard(p, firstNudge<<p.nudges, s.keepNudging)
	}
}

// firstHeard ends the opening. The peer has finished accepting by now, though it
// may not have when our last bytes came, so this nudge is the one that cannot miss.
func (s *Stream) firstHeard(p *iwarpPair) {
	switch p.heard = true; {
	case p.holding:
		s.stopHolding(p)
	case p.dialled && s.started && !s.stopping: // before Start, our first grant will do
		s.nudge(p)
	}
}

func (s *Stream) stopHolding(p *iwarpPair) {
	if p.holding = false; s.stopping {
		return
	}
	if err := p.flush(); err != nil {
		s.stop(localFailure(err))
	}
}

// goodbyeSent follows the completion of our last message.
func (s *Stream) goodbyeSent() {
	if p, ok := s.pair.(*iwarpPair); ok && !p.extended {
		// It may still be in TCP's buffer, which a closed socket drops when a grant comes.
		if s.err == nil { // a peer that has broken the protocol has only abort's time
			s.lingerFor(lingerLimit)
		}
		return
	}
	s.stop(nil) // all has been said, and heard
}

// handleReceive is handleMessage for either variant.
func (s *Stream) handleReceive(c *verbs.Completion, slot []byte) error {
	p, ok := s.pair.(*iwarpPair)
	if !ok {
		return s.handleMessage(c, slot)
	}
	if !p.heard {
		s.firstHeard(p)
	}
	if c.Length < wordSize || int(c.Length) > len(slot) {
		return rsocket.Violation(fmt.Sprintf("it sent a SEND of %d bytes, which holds no message", c.Length))
	}
	message := rsocket.Message(binary.NativeEndian.Uint32(slot))
	asOnRoCE := verbs.Completion{Kind: verbs.ReceivedWrite, HasImmediate: true, Immediate: uint32(message)}
	// Nothing tells of the write before a SEND, so its length is taken on trust. A lie
	// exposes only what the peer itself has left in its window.
	switch entry := s.table[p.nextEntry*rsocket.DescriptorSize:][:rsocket.DescriptorSize]; {
	case c.Length > wordSize:
		asOnRoCE.Kind, asOnRoCE.Length = verbs.Received, c.Length-wordSize
	case message.Op() == rsocket.OpData:
		asOnRoCE.Length = uint32(message.Value())
	case message.Op() == rsocket.OpDataGrant:
		data, _ := message.Split()
		asOnRoCE.Length = uint32(data.Value())
	case message.Op() == rsocket.OpGrant && p.published(message, entry):
		asOnRoCE.Length = rsocket.DescriptorSize
		p.nextEntry = (p.nextEntry + 1) % rsocket.TableEntries
		defer clear(entry) // the peer writes it again only when we have filled that buffer
	}
	return s.handleMessage(&asOnRoCE, slot[wordSize:])
}

// published reports whether a grant comes with the descriptor in entry. C does
// not say, and a later descriptor may be landing now; its length comes last.
func (p *iwarpPair) published(grant rsocket.Message, entry []byte) bool {
	if p.extended {
		return grant&withDescriptor != 0
	}
	return atomic.LoadUint32(uverbs.View[uint32](entry[len(entry)-wordSize:])) != 0
}
