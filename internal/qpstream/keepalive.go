package qpstream

import (
	"cmp"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var errNoAnswer = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the device has neither completed nor failed a request"}

// keepAlive gives an idle QP, which would notice nothing, a request to fail. The socket's
// lock guards it.
type keepAlive struct {
	period     time.Duration
	timer      *time.Timer
	probeDue   bool
	unanswered time.Duration // counted in ticks, so that a pause of ours is not held against the peer
}

func (k *keepAlive) start(period time.Duration, tick func()) {
	if k.period = cmp.Or(period, socket.DefaultKeepAlive); k.period > 0 {
		k.timer = time.AfterFunc(k.period, tick)
	}
}

// ChangeKeepAlive implements netconn.Tunable. Only the idle time counts, since the device gives
// up on the first probe that is not answered.
func (s *Stream) ChangeKeepAlive(change func(*net.KeepAliveConfig)) {
	s.Lock()
	defer s.Unlock()
	k := &s.keepAlive
	if s.State() != socket.Established {
		return
	}
	config := net.KeepAliveConfig{Enable: k.timer != nil, Idle: cmp.Or(max(0, k.period), socket.DefaultKeepAlive)}
	if change(&config); k.timer != nil {
		k.timer.Stop()
	}
	if k.period, k.timer = config.Idle, nil; config.Enable {
		k.start(config.Idle, s.keepAliveTick)
	}
}

// SetReadBuffer implements netconn.Tunable. It has no effect, as the window is pinned memory.
func (*Stream) SetReadBuffer(int) {}

func (s *Stream) keepAliveTick() {
	s.Lock()
	defer s.ProgressAndUnlock()
	k := &s.keepAlive
	switch {
	case s.State() > socket.AwaitingAck, k.timer == nil:
		return
	case !s.out.queue.signalPending():
		k.probeDue = true
	case k.unanswered >= s.dialect.answerLimit():
		s.Stop(errNoAnswer)
		return
	}
	k.unanswered += k.period
	k.timer.Reset(k.period)
}
