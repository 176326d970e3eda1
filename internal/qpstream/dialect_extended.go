package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// extendedDialect is what two ends of this library speak beneath a trunk. It adds data in
// SENDs, credits that travel with data, and the recall of a window.
type extendedDialect struct{ *Stream }

func (d extendedDialect) extension() rsocket.Extension {
	return rsocket.Extension{Version: rsocket.ExtensionVersion, SlotSize: uint16(d.sendLimit())}
}

func (d extendedDialect) announce(length int) rsocket.Message { return d.in.credits.Announce(length) }

func (extendedDialect) recalls() bool { return true }

// answerLimit is well beyond a device's own retries. It catches a QP that has died
// without a completion or an event.
func (extendedDialect) answerLimit() time.Duration { return 30 * time.Second }

func (d extendedDialect) receive(m message) error {
	asks := m.Op() == rsocket.OpDataAsk
	if asks || m.Op() == rsocket.OpDataGrant {
		var granted int
		m.Message, granted = m.Split()
		if err := d.out.credits.AddCredits(granted); err != nil {
			return err
		}
	}
	if asks {
		d.in.credits.Ask()
	}
	switch {
	case asks && m.Message == rsocket.Data(0) && m.length == 0:
		return d.in.credits.UseCredit()
	case m.Op() == rsocket.OpData:
		return d.receiveData(m)
	case len(m.payload) > 0:
		return strayPayload(m.length)
	case m.Message == rsocket.Recall:
		d.out.returnDue = true
		return d.out.credits.Recall()
	}
	return d.receiveCommon(m)
}
