package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// extendedDialect is what two ends of this library speak. It adds data in SENDs, credits
// that travel with data, a reset, the recall of a window, and an answer to unmapping.
type extendedDialect struct{ *Stream }

func (extendedDialect) extension() rsocket.Extension {
	return rsocket.Extension{Version: rsocket.ExtensionVersion, SlotSize: receiveSize}
}

func (d extendedDialect) announce(length int) rsocket.Message { return d.in.credits.Announce(length) }

func (extendedDialect) recalls() bool { return true }

// answerLimit is well beyond a device's own retries. It catches a QP that has died
// without a completion or an event.
func (extendedDialect) answerLimit() time.Duration { return 30 * time.Second }

func (d extendedDialect) receive(m message) error {
	if m.Op() == rsocket.OpDataGrant {
		var granted int
		m.Message, granted = m.Split()
		if err := d.out.credits.AddCredits(granted); err != nil {
			return err
		}
	}
	switch {
	case m.Op() == rsocket.OpData:
		return d.receiveData(m)
	case len(m.payload) > 0:
		return strayPayload(m.length)
	case m.Control() == rsocket.Disconnect:
		d.receiveGoodbye(d.out.credits.AllTakenBefore(m.Message))
	case m.Message == rsocket.Reset:
		d.mappings.dropAll()
		d.ReceivedReset()
	case m.Message == rsocket.Recall:
		d.out.returnDue = true
		return d.out.credits.Recall()
	default:
		return d.receiveCommon(m)
	}
	return nil
}

func (d extendedDialect) refuseData() { d.Abort() }

// queueGoodbye lets a reset overtake the bytes that the peer has no room for.
func (d extendedDialect) queueGoodbye() bool {
	switch {
	case d.State() == socket.Aborting:
		d.out.end(rsocket.Reset)
	case d.out.staged() == 0:
		d.out.end(d.in.credits.Goodbye())
	default:
		return false
	}
	return true
}

// deliveredBeforeGoodbye knows that a goodbye counts only messages. Placed bytes that none
// follows are vouched for by a completion alone, which may still come.
func (d extendedDialect) deliveredBeforeGoodbye() (known bool, _ error) {
	if out := &d.out; out.placed == out.written && out.queue.confirmed.Position < out.placed {
		return out.queue.signalledUpTo() < out.placed, socket.ErrBrokenPipe
	}
	return true, nil
}

// queueNotice needs a credit, as any data behind it does.
func (d extendedDialect) queueNotice() bool {
	if !d.out.credits.TakeCredit() {
		return false
	}
	t := &d.mappings
	notice := t.takeNotice()
	request, payload := messageRequest(notice), verbs.Segment{}
	switch verb, entry := notice.SplitMap(); verb {
	case rsocket.Mapped:
		request.Remote, payload = t.peerEntry(entry), t.encodedEntry(entry)
	case rsocket.Unmapped:
		request.Flags = verbs.Signaled // confirms the placed bytes, before the peer can close
	}
	d.out.add(request, payload)
	return true
}
