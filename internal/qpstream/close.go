package qpstream

import (
	"context"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// life is how far a stream is on its way from handshake to release.
//
// An end that closes sends a goodbye after its data, and stops when that is
// acknowledged. The other end stops when the first hangs up. A stream that
// stops, for whatever cause, is then released: it gives up its queue pair and
// pinned memory, and keeps only unread bytes and the outcome.
type life struct {
	met, started bool
	closed       bool            // by the application
	goodbye      rsocket.Message // due, or sent if silent
	peerGone     bool            // the peer has said goodbye
	silent       bool            // nothing more is posted
	stopping     bool
	released     bool

	// failure is why the stream is stopping. It becomes err on release, once
	// the messages that came before it have been seen.
	failure *brokenError
	// err is what Write gives, and Read after the last byte.
	err error

	linger       *time.Timer
	stopWatching func() bool
	progress     chan struct{} // made when somebody waits for it to be closed
}

const noGoodbye rsocket.Message = 0

// Close wakes Read and Write. Written bytes are still delivered: Close waits
// briefly for that, and the stream goes on in the background. But if bytes from
// the peer are unread, or more come before ours have left, the connection is reset.
// C would take that for EOF, so it gets all our bytes, and its own are dropped.
func (s *Stream) Close() error {
	if s.dozing != nil {
		s.dozing.Expect()
	}
	s.seat.queue.drain() // bytes that the device has acknowledged count as unread
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return errClosed
	}
	s.beginClose()
	wait := s.written > 0 && !s.seat.peer.unresponsive.Load()
	hasMapped := s.maps.encoded != nil
	s.mu.Unlock()

	if hasMapped {
		s.freeUnusedNow() // the application may now trust the buffers
	}
	if wait {
		ctx, cancel := context.WithTimeout(context.Background(), closeWait)
		defer cancel()
		if s.Drain(ctx) != nil && ctx.Err() != nil {
			s.seat.peer.unresponsive.Store(true)
		}
	}
	return nil
}

// Reset closes the stream, and tells the peer that it was never read.
func (s *Stream) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abort()
	s.beginClose()
}

func (s *Stream) beginClose() {
	s.closed, s.writeShut, s.urgent = true, true, s.written
	s.reader.Set(time.Time{})
	s.writer.Set(time.Time{})
	s.dropMappings()
	if s.discardUnread() && s.extended {
		s.abort()
	} else if s.goodbye == noGoodbye && !s.silent {
		s.goodbye = rsocket.Disconnect
		s.lingerFor(lingerLimit)
	}
	s.pump()
	s.wakeAll()
}

// abort makes a reset due. Bytes that the peer has no room for are dropped, but C
// has hangUpWait to make room.
func (s *Stream) abort() {
	if s.silent || s.goodbye == rsocket.Reset {
		return
	}
	s.goodbye, s.urgent = rsocket.Reset, s.written
	s.lingerFor(hangUpWait)
}

// peerLeft follows the peer's goodbye.
func (s *Stream) peerLeft() {
	s.peerGone, s.silent = true, true
	s.dropMappings()
	s.lingerFor(hangUpWait)
	s.wakeAll()
}

func (s *Stream) lingerFor(limit time.Duration) {
	switch {
	case s.stopping:
	case s.linger == nil:
		s.linger = time.AfterFunc(limit, s.lingered)
	default:
		s.linger.Reset(limit)
	}
}

func (s *Stream) lingered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.goodbye != rsocket.Disconnect || s.silent {
		s.stop(errLingered)
		return
	}
	s.failure = errLingered
	s.abort()
	s.pump()
}

func (s *Stream) connectionLost(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(&brokenError{errno: syscall.ECONNRESET, cause: cause.Error(), vague: true})
}

// stop starts the release. The failure is nil after our goodbye has been heard.
func (s *Stream) stop(failure *brokenError) {
	if !s.stopping && s.failure == nil || s.failure != nil && s.failure.vague && failure != nil && !failure.vague {
		s.failure = failure
	}
	if s.stopping {
		return
	}
	s.stopping, s.silent = true, true
	if s.started {
		go s.finish()
	}
}

func (s *Stream) finish() {
	s.stopWatching()
	s.release()
	s.strikeOff()
	_ = s.connector.Close() // the outcome is settled, and nobody is left to tell
}

// release runs once, with no lock held. Errors from the device are dropped: a
// failed device refuses everything, and frees it all when it is closed.
func (s *Stream) release() {
	// A hang-up can overtake the completions of the messages before it.
	_ = s.pair.Fail()
	s.seat.queue.drain()
	s.seat.queue.detach(s)

	s.mu.Lock()
	for s.receiver.Unread() > 0 {
		s.spillOldest()
	}
	s.dropMappings()
	s.memory, s.receiver, s.released = memory{}, rsocket.Receiver{}, true
	s.noteStagedGone()
	s.timeStall()
	if s.err == nil && s.failure != nil && !s.peerGone {
		s.err = s.failure
	}
	for _, timer := range []*time.Timer{s.linger, s.keepAlive.timer, s.tick} {
		if timer != nil {
			timer.Stop()
		}
	}
	s.growth = growth{}
	s.wakeAll()
	s.mu.Unlock()

	// No command for memory can follow these, so the pair is closed with no lock held.
	// That can take seconds, and must not hold up Map, Unmap or Close.
	s.freeUnusedNow()
	_ = s.pair.Close()
	s.seat.leave()
}

func (s *Stream) wakeAll() {
	s.reader.Wake()
	s.writer.Wake()
	s.announceProgress()
}
