package emulator

import "net/netip"

// A Loss says which packets one direction of a link drops. The zero value drops none.
type Loss struct {
	All bool
	// Above drops those with more payload than this, as a hop with a smaller MTU does.
	Above uint64
	// FromByte and FromRequest drop all from that byte of payload or that request on, counting
	// from 1. An RDMA write that has the byte arrives up to there.
	FromByte, FromRequest uint64
}

// A direction is one way of a link.
type direction struct {
	Loss
	reached chan struct{} // is told when a count has run out
}

// SetLoss replaces the loss from the host's devices to the one with an address. Neither end is
// told. The channel is told when FromByte or FromRequest is reached.
func (h *Host) SetLoss(to netip.Addr, loss Loss) (reached <-chan struct{}) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	counted := make(chan struct{}, len(h.devices))
	for _, d := range h.devices {
		if l := d.linkTo(to.As16()); l != nil {
			*l.from(d) = direction{loss, counted}
			l.retry()
		}
	}
	return counted
}

// admit counts a request with so many bytes, and says how many of them arrive.
func (d *direction) admit(length, mtu uint64) (arrived uint64, whole bool) {
	switch {
	case d.Above > 0 && min(length, mtu) > d.Above:
		return 0, false
	case d.FromRequest == 1:
	case d.FromByte > 0 && d.FromByte <= length:
		arrived = d.FromByte - 1
	default:
		d.FromByte, d.FromRequest = d.FromByte-min(d.FromByte, length), d.FromRequest-min(d.FromRequest, 1)
		return length, true
	}
	d.Loss = Loss{All: true, Above: d.Above}
	d.reached <- struct{}{}
	return arrived, false
}
