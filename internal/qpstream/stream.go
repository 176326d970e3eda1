// Package qpstream carries a byte stream over a connected queue pair, with the
// rsocket protocol.
//
// Written bytes go inline, or through a ring in registered memory, to the
// peer's window. Arrived bytes wait in our window until they are read, and move
// to an unpinned backlog if that would stall the peer. Whoever polls a
// completion, be it a queue's goroutine or a blocked caller, does the work that
// follows from it, so progress never depends on the application.
//
// Locks are taken in this order: a stream's readMu or writeMu, a queue's mu, a
// stream's mu. None of them is held across a kernel command, other than the
// doorbells of a software device: see pin.go.
package qpstream

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/deadline"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A Stream is one end of a connection. Its errors are bare causes, such as
// net.ErrClosed, for package rconn to dress up.
type Stream struct {
	connector     Connector
	pair          Pair
	dozing        DozingPair // the pair, if it is one
	local, remote netip.AddrPort
	route         Route
	seat          seat
	shape         shape

	// One Read and one Write run at a time, and sleep on their waiter.
	readMu, writeMu sync.Mutex
	reader, writer  waiter
	standIns        [2]atomic.Pointer[StandIn]

	// pinMu is held across the pair's commands for memory. It comes before mu, and
	// the data path never takes it.
	pinMu sync.Mutex

	mu sync.Mutex
	memory
	growth
	pins
	extended bool // the peer is this library too
	inbound
	outbound
	life
	maps      mappings
	keepAlive keepAlive
	counters  Counters
	stalled   bool
	stalledAt time.Time
}

// Open makes a stream, of checked sizes, that is ready for its handshake.
func (p *Pool) Open(connector Connector, sizes Sizes) (*Stream, error) {
	s := &Stream{
		connector: connector,
		shape:     sizes.shape(),
		route:     connector.Route(),
		local:     connector.LocalAddr(),
		remote:    connector.RemoteAddr(),
		reader:    waiter{Waiter: deadline.NewWaiter()},
		writer:    waiter{Waiter: deadline.NewWaiter()},
	}
	var err error
	if s.seat, err = p.reserve(s.remote.Addr(), s.shape.completions()); err != nil {
		return nil, err
	}
	s.pair, err = connector.CreatePair(s.seat.queue.cq, sizes.Capacity())
	if err != nil {
		s.seat.leave()
		return nil, err
	}
	if err := s.furnish(); err != nil {
		err = errors.Join(err, s.pair.Close())
		s.seat.leave()
		return nil, err
	}
	s.dozing, _ = s.pair.(DozingPair)
	s.seat.queue.attach(s)
	return s, nil
}

func (s *Stream) furnish() (err error) {
	if s.memory, err = allocMemory(s.pair, &s.shape); err != nil {
		return err
	}
	s.receiver = rsocket.NewReceiver(s.baseWindow(), s.shape.credits())
	s.sends = newSendQueue(s.seat.serial, s.shape.sendDepth)
	s.spentSlots = s.shape.receiveDepth
	return s.repostReceives()
}

// Hello returns our private data. Before Meet it is a request, which offers the
// extension; after Meet it is the reply to that peer.
func (s *Stream) Hello() rsocket.Hello {
	s.mu.Lock()
	defer s.mu.Unlock()
	var extension rsocket.Extension
	if s.extended || !s.met {
		extension = rsocket.Extension{Version: rsocket.ExtensionVersion, SlotSize: slotSize}
	}
	hello := s.receiver.Hello(s.tableBuffer(), extension)
	hello.Mappings = s.shape.peerMappings
	return s.helloOnIWARP(hello)
}

// Meet takes in the peer's private data.
func (s *Stream) Meet(peer rsocket.Hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.met, s.extended = true, peer.Extended()
	s.receiver.Meet(peer)
	s.maps.peerTable, s.maps.peerOrder = peer.MappingTable(), peer.Order()
	s.sender = rsocket.NewSender(peer)
	s.maxInline = s.pair.MaxInline()
	s.maxSend = min(s.maxInline, int(peer.Extension.SlotSize))
	s.meetOnIWARP(peer)
	if len(s.early) > 0 {
		s.handleCompletions(s.early)
		s.early = nil
	}
}

// Start says that the pair can send. The stream owns the connector from now on.
// keepAlive is the time between probes: the default if zero, and none if negative.
func (s *Stream) Start(keepAlive time.Duration) {
	s.enrol()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	s.startKeepAlive(keepAlive)
	s.startOnIWARP()
	lost := s.connector.Context()
	s.stopWatching = context.AfterFunc(lost, func() { s.connectionLost(context.Cause(lost)) })
	if s.stopping {
		go s.finish()
	}
	s.pump()
}

// Abandon frees a stream whose handshake has failed.
func (s *Stream) Abandon() {
	s.mu.Lock()
	s.closed, s.stopping, s.silent = true, true, true
	s.mu.Unlock()
	s.release()
}

// Route says what carries the stream.
func (s *Stream) Route() Route { return s.route }

// LocalAddr returns the address of this end.
func (s *Stream) LocalAddr() netip.AddrPort { return s.local }

// RemoteAddr returns the address of the peer.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }

// SetReadDeadline sets the deadline of present and future Reads.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(s.reader.Waiter, t) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(s.writer.Waiter, t) }

// setDeadline holds the lock so that no timer can be started after Close.
func (s *Stream) setDeadline(waiter *deadline.Waiter, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	waiter.Set(t)
	return nil
}
