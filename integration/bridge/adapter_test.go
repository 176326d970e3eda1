//go:build linux && amd64

package bridge

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// This file has what the two adapters of this package share.

// A notifier gives one event each time that its CQ is armed.
type notifier struct {
	notify               func()
	forAll, forSolicited bool
}

func (n *notifier) completed(done emulator.Completion) {
	if n.forAll || n.forSolicited && (done.Solicited || done.Status != driver.Success) {
		n.forAll, n.forSolicited = false, false
		n.notify()
	}
}

// A simpleQP has no states, and knows only of the sends that a doorbell has made it fetch.
type simpleQP struct {
	emulator.QP
	grant   emulator.Grant
	fetched []emulator.Send
}

func (q *simpleQP) Grant() emulator.Grant       { return q.grant }
func (*simpleQP) Modify(uverbs.ModifyQPRequest) {}

func (q *simpleQP) NextSend() (send emulator.Send, ok bool) {
	if ok = len(q.fetched) > 0; ok {
		send, q.fetched = q.fetched[0], q.fetched[1:]
	}
	return send, ok
}

// appendSegment leaves out the empty ones with which providers pad a list.
func appendSegment(segments []driver.Segment, address uint64, key, length uint32) []driver.Segment {
	if length == 0 {
		return segments
	}
	return append(segments, driver.Segment{Address: address, Length: length, Key: driver.LocalKey(key)})
}
