package socket

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// written returns a socket with ten bytes that the peer has not confirmed.
func written(t *testing.T, peers *Peers) (*Socket, *scripted) {
	s, p := open(t, peers)
	_, err := s.Write(make([]byte, 10))
	require.NoError(t, err)
	return s, p
}

func (p *scripted) after(wait time.Duration, event func(*Socket)) {
	time.AfterFunc(wait, func() { p.happen(event) })
}

func (p *scripted) confirm(upTo Position) func(*Socket) {
	return func(s *Socket) {
		p.confirmed = upTo
		s.Advanced()
	}
}

func requireClose(t *testing.T, s *Socket, took time.Duration, want error) {
	t.Helper()
	require.Equal(t, took, elapsed(func() { require.ErrorIs(t, s.Close(), want) }))
}

func TestCloseVouchesForTheBytesOrSaysWhyNot(t *testing.T) {
	const almost = PauseLimit - time.Second
	vanished := &Error{Errno: syscall.ETIMEDOUT, Cause: "vanished"}
	for name, c := range map[string]struct {
		script func(*scripted)
		took   time.Duration
		want   error
	}{
		"confirmed already": {func(p *scripted) { p.happen(p.confirm(10)) }, 0, nil},
		"a pause":           {func(p *scripted) { p.after(almost, p.confirm(10)) }, almost, nil},
		"silence":           {func(*scripted) {}, PauseLimit, ErrUnconfirmed},
		"talk but no progress": {
			func(p *scripted) { p.after(almost, (*Socket).Heard) }, PauseLimit, ErrUnconfirmed,
		},
		"slow progress": {func(p *scripted) {
			for i := range Position(10) {
				p.after(time.Duration(i+1)*almost, p.confirm(i+1))
			}
		}, 10 * almost, nil},
		"a reader that stalled earlier": {
			func(p *scripted) { p.stalled = time.Now().Add(-almost) }, time.Second, ErrUnconfirmed,
		},
		"a failure":        {func(p *scripted) { p.after(time.Second, func(s *Socket) { s.Stop(vanished) }) }, time.Second, vanished},
		"the peer's reset": {func(p *scripted) { p.after(time.Second, (*Socket).ReceivedReset) }, time.Second, nil},
		"another way":      {func(p *scripted) { p.expedite = func() { p.confirmed = 10 } }, CloseWait, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, p := written(t, new(Peers))
				c.script(p)
				requireClose(t, s, c.took, c.want)
			})
		})
	}
}

func TestClosesWaitOnceForASilentPeer(t *testing.T) {
	for name, c := range map[string]struct {
		event func(_ *testing.T, _ *Peers, closed, other *scripted)
		took  time.Duration
	}{
		"no news":        {func(*testing.T, *Peers, *scripted, *scripted) {}, 0},
		"a message":      {func(_ *testing.T, _ *Peers, _, other *scripted) { other.happen((*Socket).Heard) }, PauseLimit},
		"new connection": {func(t *testing.T, peers *Peers, _, _ *scripted) { open(t, peers) }, PauseLimit},
		"the end of the first": {func(_ *testing.T, _ *Peers, closed, _ *scripted) {
			closed.happen(func(s *Socket) { s.Stop(nil) })
			synctest.Wait()
		}, PauseLimit},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				peers, expedited := new(Peers), 0
				first, closed := written(t, peers)
				second, p := written(t, peers)
				p.expedite = func() { expedited++ }
				idle, other := open(t, peers)
				requireClose(t, first, PauseLimit, ErrUnconfirmed)
				c.event(t, peers, closed, other)
				requireClose(t, second, c.took, ErrUnconfirmed)
				assert.Equal(t, 1, expedited)
				requireClose(t, idle, 0, nil)
			})
		})
	}
}
