package resume

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// acks is how a link learns which of the carrier's bytes the peer's kernel has.
//
// Linux drops what an exited process has queued as soon as the peer writes to it. So only
// the peer's acknowledgement confirms a byte, and nothing but asking tells of that.
type acks struct {
	marks    []mark
	switched int64           // what had been queued with our latest switch
	spilled  socket.Position // the end of the bytes that were spilled here
	asking   *time.Timer     // nil unless it is due
	askWait  time.Duration
}

// A mark says that the carrier's bytes up to a position are among the link's first so many.
type mark struct {
	queued   int64
	position socket.Position
}

const (
	maxMarks               = 64
	minAskWait, maxAskWait = time.Millisecond, 200 * time.Millisecond
)

// mark says that all bytes up to a position have been sent.
func (l *link) mark(position socket.Position) {
	if len(l.marks) == maxMarks {
		l.marks = l.marks[:maxMarks-1]
	}
	l.marks = append(l.marks, mark{l.queued, position})
}

// noteAcknowledged reports whether the peer's kernel has more than it had.
func (l *link) noteAcknowledged() (more bool) {
	if len(l.marks) == 0 {
		return false
	}
	// A write that is under way can only make this too low.
	outstanding, _ := l.conn.Unacknowledged()
	for len(l.marks) > 0 && l.marks[0].queued <= l.written-int64(outstanding) {
		c, oldest := l.owner, l.marks[0]
		c.confirmed, c.unannounced = max(c.confirmed, oldest.position), c.unannounced && oldest.queued < l.switched
		l.marks, more = l.marks[1:], true
	}
	return more
}

// watchAcknowledgements has the trunk told once more. It calls again if it still waits then.
func (l *link) watchAcknowledgements() {
	if len(l.marks) == 0 || l.asking != nil || l.closed {
		return
	}
	l.asking = time.AfterFunc(l.askWait, func() {
		c := l.owner
		c.mu.Lock()
		defer c.mu.Unlock()
		if l.asking, l.askWait = nil, min(2*l.askWait, maxAskWait); l.noteAcknowledged() {
			l.askWait = minAskWait
		}
		if c.ready(); c.unannounced {
			l.watchAcknowledgements()
		}
	})
}
