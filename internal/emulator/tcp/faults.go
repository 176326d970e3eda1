package tcp

import (
	"net/netip"
	"syscall"
)

// Stop has the host's process neither read, write nor accept. Its kernel goes on.
func (h *Host) Stop() (resume func()) {
	defer h.lock()()
	h.stopped = true
	return func() {
		defer h.lock()()
		h.stopped = false
		h.resumed.Broadcast()
	}
}

// awaitProcess needs the lock. Those who wait for anything else call it again afterwards.
func (h *Host) awaitProcess() {
	for h.stopped && !h.dead {
		h.resumed.Wait()
	}
}

// A Flow is one end of a connection, as a firewall sees it.
type Flow struct{ socket *socket }

// Flows returns the host's sockets that have not ended, in no order.
func (h *Host) Flows() (flows []Flow) {
	defer h.lock()()
	for s := range h.sockets {
		flows = append(flows, Flow{s})
	}
	return flows
}

// Drop loses all of the connection's segments from now on, both ways. Neither end is told.
func (f Flow) Drop() {
	defer f.socket.host.lock()()
	if f.socket.dropped = true; f.socket.peer != nil {
		f.socket.peer.dropped = true
	}
}

// Reset gives this end a reset that its peer has not sent. Unless the flow is dropped, the peer
// has one in answer to its next segment.
func (f Flow) Reset() {
	defer f.socket.host.lock()()
	f.socket.end(syscall.ECONNRESET)
}

// CutFromByte cuts the link from the host's first address to another just before that byte of
// payload, counting from 1 and both ways. The channel is closed then. Restore also ends the count.
func (h *Host) CutFromByte(to netip.Addr, count int) (reached <-chan struct{}, restore func()) {
	defer h.lock()()
	peer := h.network.interfaces[to]
	l := h.network.link(h.interfaces[h.addresses[0]], peer)
	l.cutFrom, l.reached = count, make(chan struct{})
	return l.reached, func() { h.network.SetCut(End{h, h.addresses[0]}, End{peer.host, to}, false) }
}

// admit counts so many bytes, and says how many of them arrive.
func (l *link) admit(length int) (arrived int) {
	if l.cutFrom == 0 || l.cutFrom > length {
		l.cutFrom -= min(l.cutFrom, length)
		return length
	}
	arrived, l.cutFrom, l.cut = l.cutFrom-1, 0, true
	close(l.reached)
	return arrived
}
