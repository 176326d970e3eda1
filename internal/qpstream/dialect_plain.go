package qpstream

import (
	"math"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// plainDialect is rsockets as librdmacm speaks it.
type plainDialect struct{ *Stream }

func (plainDialect) extension() rsocket.Extension        { return rsocket.Extension{} }
func (plainDialect) announce(length int) rsocket.Message { return rsocket.Data(length) }
func (plainDialect) recalls() bool                       { return false }

// answerLimit is none: C may have no receive posted, for as long as its program is away.
func (plainDialect) answerLimit() time.Duration { return math.MaxInt64 }

func (d plainDialect) receive(m message) error {
	switch verb, _ := m.SplitMap(); {
	case len(m.payload) > 0:
		return strayPayload(m.length)
	case m.Op() == rsocket.OpMap && verb != rsocket.Mapped:
		return unknownNotice(m.Message)
	case m.Control() == rsocket.Disconnect:
		d.receiveGoodbye(true)
		return nil
	}
	return d.receiveCommon(m)
}

// refuseData only drops them. C would take a reset for EOF, and lose our last bytes.
func (plainDialect) refuseData() {}

// queueGoodbye has one message for a close and a reset, since nothing else wakes C's
// reader. It means that the stream is whole. If it is not, C gets just the hang-up.
func (d plainDialect) queueGoodbye() bool {
	if d.out.staged() > 0 {
		return false
	}
	d.out.end(rsocket.Disconnect)
	return true
}

// deliveredBeforeGoodbye takes C's word: it has closed in good order, and says no more.
func (plainDialect) deliveredBeforeGoodbye() (known bool, _ error) { return true, nil }

// queueNotice writes the entry, and sends no message. C reads its table from memory, and
// would never return the credit.
func (d plainDialect) queueNotice() bool {
	t := &d.mappings
	verb, entry := t.takeNotice().SplitMap()
	request, source := verbs.SendRequest{Op: verbs.OpWrite, Remote: t.peerEntry(entry)}, entry
	if verb == rsocket.Unmapping {
		source, request.Flags = t.clearBy(entry, d.out.queue.queued+1), verbs.Signaled
	}
	d.out.add(request, t.encodedEntry(source))
	return true
}
