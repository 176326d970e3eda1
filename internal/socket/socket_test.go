package socket

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A scripted protocol has no peer: each test says what has happened.
type scripted struct {
	Unpolled
	socket             *Socket
	arrived            Buffer
	room               int
	written, confirmed Position
	stalled            time.Time
	expedite           func()
}

func (p *scripted) Buffered() int             { return p.arrived.Len() }
func (p *scripted) Receive(b []byte) int      { return p.arrived.Take(b) }
func (p *scripted) Discard()                  { p.arrived.Drop(p.arrived.Len()) }
func (p *scripted) OnClose()                  { p.Discard() }
func (p *scripted) Progress()                 {}
func (p *scripted) Confirm() Mark             { return Mark{Position: p.written} }
func (p *scripted) Settled(drained bool) bool { return drained }

func (p *scripted) StalledSince() time.Time { return p.stalled }

func (p *scripted) Expedite() (sent bool) {
	if p.expedite != nil {
		p.expedite()
	}
	return false
}

func (p *scripted) Delivered(goal Mark) (bool, error) { return p.confirmed >= goal.Position, nil }

func (p *scripted) Send(b []byte, offset int, _ bool) int {
	n := min(len(b)-offset, p.room)
	p.room, p.written = p.room-n, p.written+Position(n)
	return n
}

func (p *scripted) Release() { p.happen((*Socket).Finish) }

func (p *scripted) happen(event func(*Socket)) {
	p.socket.Lock()
	defer p.socket.Unlock()
	event(p.socket)
}

func (p *scripted) state() (state State) {
	synctest.Wait()
	p.happen(func(s *Socket) { state = s.State() })
	return state
}

func open(t *testing.T, peers *Peers) (*Socket, *scripted) {
	p := &scripted{room: 100}
	p.socket = New(p, new(sync.Mutex), peers, PeerID{Host: netip.IPv6Loopback()})
	p.happen((*Socket).Establish)
	t.Cleanup(func() {
		p.happen(func(s *Socket) { s.Stop(nil) })
		synctest.Wait()
	})
	return p.socket, p
}

func elapsed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func TestStatesOnTheWayToRelease(t *testing.T) {
	type step struct {
		do   func(*Socket, *scripted)
		want State
	}
	event := func(happen func(*Socket), want State) step {
		return step{func(_ *Socket, p *scripted) { p.happen(happen) }, want}
	}
	after := func(wait time.Duration, want State) step {
		return step{func(*Socket, *scripted) { time.Sleep(wait) }, want}
	}
	closing := step{func(s *Socket, _ *scripted) { _ = s.Close() }, Closing}
	goodbye := func(s *Socket) { s.ReceivedGoodbye(false) }

	for name, steps := range map[string][]step{
		"half-close": {{func(s *Socket, _ *scripted) { _ = s.CloseWrite() }, Established}, event((*Socket).ReceivedEOF, Established)},
		"Close":      {closing, event((*Socket).SentGoodbye, AwaitingAck), event(func(s *Socket) { s.Stop(nil) }, Released)},
		"Reset":      {{func(s *Socket, _ *scripted) { s.Reset() }, Aborting}, after(HangUpWait, Released)},
		"peer first": {event(goodbye, Disconnected), {closing.do, Disconnected}, after(HangUpWait, Released)},
		"both close": {closing, event(goodbye, AwaitingAck)},
		"violation":  {event(func(s *Socket) { s.ReceivedViolation(syscall.EPROTO) }, Aborting), {closing.do, Aborting}},
		"slow peer":  {closing, after(24*time.Hour, Closing)},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, p := open(t, new(Peers))
			for i, step := range steps {
				step.do(s, p)
				require.Equal(t, step.want, p.state(), "%s, step %d", name, i)
			}
		})
	}
}

func TestFailureInTheHandshakeWaitsForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, failure := &scripted{}, errors.New("overrun")
		p.socket = New(p, new(sync.Mutex), new(Peers), PeerID{})
		p.happen(func(s *Socket) { s.Stop(failure) })
		require.Equal(t, Connecting, p.state())
		p.happen((*Socket).Establish)
		_, err := p.socket.Read(make([]byte, 1))
		require.ErrorIs(t, err, failure)
	})
}

func TestCauseReplacesASymptomAndFollowsTheBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := open(t, new(Peers))
		p.happen(func(s *Socket) {
			s.Stop(&Error{Errno: syscall.ECONNRESET, Symptom: true})
			s.Stop(&Error{Errno: syscall.ETIMEDOUT})
			s.Stop(&Error{Errno: syscall.ECONNABORTED})
			p.arrived.Append([]byte("before"))
		})
		got, err := io.ReadAll(s)
		assert.Equal(t, "before", string(got))
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
	})
}

func TestBlockedWriteEndsWithAnExactCount(t *testing.T) {
	for want, end := range map[error]func(*Socket){
		os.ErrDeadlineExceeded: func(s *Socket) { _ = s.SetWriteDeadline(time.Now()) },
		syscall.EPIPE:          func(s *Socket) { _ = s.CloseWrite() },
		net.ErrClosed:          (*Socket).Reset,
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := open(t, new(Peers))
			time.AfterFunc(time.Second, func() { end(s) })
			n, err := s.Write(make([]byte, 101))
			assert.Equal(t, 100, n)
			require.ErrorIs(t, err, want)
		})
	}
}

func TestOneWriteToAPeerThatHasClosedSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := open(t, new(Peers))
		p.happen(func(s *Socket) { s.ReceivedGoodbye(false) })
		require.NoError(t, s.Drain(t.Context()))
		_, err := s.Write([]byte("x"))
		require.NoError(t, err)
		_, err = s.Write([]byte("x"))
		require.ErrorIs(t, err, syscall.EPIPE)
		require.ErrorIs(t, s.Drain(t.Context()), syscall.EPIPE)
	})
}

func TestDrainWaitsForWhatWasWrittenBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := open(t, new(Peers))
		_, _ = s.Write(make([]byte, 10))
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, s.Drain(hurried), context.DeadlineExceeded)

		time.AfterFunc(time.Second, func() {
			_, _ = s.Write(make([]byte, 10))
			p.happen(func(s *Socket) {
				p.confirmed = 10
				s.WakeAwaiters()
			})
		})
		assert.Equal(t, time.Second, elapsed(func() { require.NoError(t, s.Drain(t.Context())) }))
	})
}
