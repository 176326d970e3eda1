// Package qpstream carries a byte stream over one connected queue pair (QP), with the
// rsocket protocol.
//
// Written bytes go inline, or through a ring in registered memory, to the peer's window.
// Arrived bytes wait in our window until they are read, and overflow to the heap if that
// would stall the peer.
//
// A Stream joins parts that each own their state:
//
//	socket.Socket  the life cycle, deadlines and blocked callers; the lock
//	sendHalf       the ring, the peer's credits and the send queue
//	receiveHalf    the window, our credits and the receive queue
//	poller.Slot    a share of a CQ
//	registrar      the kernel's commands for memory, off the data path
//	mappings       buffers for direct placement
//	dialect        what the peer speaks: rsockets as C does, or with our extension
//	framer         how the device carries a message
//
// Calls come from above through protocol.go, and completions from below through
// complete.go. Both end in progress.go, which posts whatever has become due.
//
// The socket's lock guards all parts. It comes after the poller's and the registrar's,
// and is held across no kernel command, other than the doorbells of a software device.
package qpstream

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Stream is one end of a connection.
type Stream struct {
	*socket.Socket

	// These do not change after the handshake.
	pool          *Pool
	slot          poller.Slot
	qp            QP
	framer        framer
	dialect       dialect
	route         counters.Route
	local, remote netip.AddrPort
	lost          context.Context
	stopWatching  func() bool // lost
	hangUp        func() error
	counted       bool // in the process's totals, where a trunk counts for its carrier

	memory    baseMemory
	registrar registrar
	out       sendHalf
	in        receiveHalf
	mappings  mappings
	keepAlive keepAlive
	watchdog  watchdog
	upper     Upper // nil unless it is a carrier
	// hangUpHeld, unless it is nil, is closed when the connection manager may tell the peer.
	hangUpHeld chan struct{}
	// early is what has completed before Start. On iWARP the kernel connects a dialler's
	// QP before the dialler has seen the reply.
	early []verbs.Completion
	// shrinkTimer is nil unless a direction has grown.
	shrinkTimer *time.Timer

	// These need no lock.
	policies [2]poller.Policy // by socket.Direction; each is the blocked caller's
	watch    stagedWatch
	socket.Bounces
}

// Open makes a stream that is ready for its handshake. It takes the QP and the slot over,
// and frees them if it fails.
func (p *Pool) Open(e Endpoint) (*Stream, error) {
	s := &Stream{pool: p, slot: e.Slot, qp: e.QP, route: e.Route, local: e.Local, remote: e.Remote, lost: e.Lost, hangUp: e.HangUp}
	s.dialect = extendedDialect{s}
	if err := s.assemble(e.Framing, e.Sizes.layout()); err != nil {
		err = errors.Join(err, s.qp.Close())
		s.slot.Free()
		return nil, err
	}
	s.Socket = socket.New(protocol{s}, cmp.Or(e.Mutex, new(sync.Mutex)), &p.peers, socket.PeerID{Host: s.remote.Addr()})
	s.registrar = registrar{qp: s.qp, socket: s.Socket, onGrowth: s.onGrowth}
	p.add(s)
	s.slot.Attach(handler{s})
	return s, nil
}

func (s *Stream) assemble(framing Framing, layout layout) (err error) {
	if s.framer, err = framing.newFramer(s); err != nil {
		return err
	}
	if s.memory, err = allocBaseMemory(s.qp, layout, s.framer.windowAccess()); err != nil {
		return err
	}
	s.out.init(&s.memory, newSendQueue(s.framer, s.slot.BaseID(), layout.sendDepth), &s.registrar)
	s.in.init(&s.memory, newReceiveQueue(s.qp, s.slot.BaseID(), &s.memory), &s.registrar)
	s.mappings = mappings{registrar: &s.registrar}
	return s.in.queue.repost()
}

// Hello returns our private data. Before Meet it is a request, which offers the
// extension; after Meet it is the reply to that peer.
func (s *Stream) Hello() rsocket.Hello {
	s.Lock()
	defer s.Unlock()
	hello := s.in.credits.Hello(s.memory.tableBuffer(), s.dialect.extension())
	hello.Mappings = s.memory.peerMappings
	return s.framer.hello(hello)
}

// sendLimit is the largest SEND that we can both receive and post inline. The lesser of the
// two ends' holds in both directions.
func (s *Stream) sendLimit() int { return min(receiveSize, s.qp.MaxInline()) }

// Meet takes in the peer's private data, and chooses all that depends on the peer.
func (s *Stream) Meet(peer rsocket.Hello) {
	s.Lock()
	defer s.Unlock()
	if !peer.Extended() {
		s.dialect = plainDialect{s}
	}
	s.framer.meet(peer)
	s.out.meet(peer, s.qp.MaxInline(), s.framer.maxPayload(min(s.sendLimit(), int(peer.Extension.SlotSize))), s.dialect)
	s.in.credits.Meet(peer)
	s.mappings.peerTable, s.mappings.peerOrder = peer.MappingTable(), peer.Order()
}

// Start says that the QP can send. From now on, the stream is the one to hang up.
// keepAlive is the time between probes: the default if zero, and none if negative.
func (s *Stream) Start(keepAlive time.Duration) {
	s.counted = true
	counters.Register(s)
	s.start(keepAlive)
}

func (s *Stream) start(keepAlive time.Duration) {
	s.Lock()
	defer s.ProgressAndUnlock()
	s.stopWatching = context.AfterFunc(s.lost, func() {
		s.fail(&socket.Error{Errno: syscall.ECONNRESET, Cause: context.Cause(s.lost).Error(), Symptom: true})
	})
	s.Establish()
	s.keepAlive.start(keepAlive, s.keepAliveTick)
	s.framer.start()
	s.complete(s.early)
	s.early = nil
}

// Abandon frees a stream whose handshake has failed.
func (s *Stream) Abandon() { s.release() }

// Route says what carries the stream.
func (s *Stream) Route() counters.Route { return s.route }

// LocalAddr returns the address of this end.
func (s *Stream) LocalAddr() netip.AddrPort { return s.local }

// RemoteAddr returns the address of the peer.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }
