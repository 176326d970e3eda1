package resume

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// MaxOffered is how many addresses a listener can name, besides the one that was dialled.
const MaxOffered = 3

// Offers are the tickets with which a listener's trunks can have new QPs. Its lock comes after
// a carrier's.
type Offers struct {
	// Others returns up to MaxOffered addresses at which the listener takes RDMA through other
	// devices than at this one. It may block.
	Others func(netip.Addr) []netip.Addr

	mu       sync.Mutex
	closed   bool
	byTicket map[rsocket.Ticket]*Carrier
}

// ErrBadTicket is for a request that no trunk is waiting for.
var ErrBadTicket = fmt.Errorf("%w: the request is to resume a trunk, with a ticket that is unknown here or has been used", syscall.EPROTO)

// Redeem returns the carrier that a ticket is for, once.
func (o *Offers) Redeem(ticket rsocket.Ticket) (*Carrier, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.byTicket[ticket]
	if delete(o.byTicket, ticket); c == nil {
		return nil, ErrBadTicket
	}
	return c, nil
}

// Close has trunks stay with the carriers that they have.
func (o *Offers) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.byTicket = true, nil
}

func (o *Offers) issue(to *Carrier) (ticket rsocket.Ticket, open bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ticket, false
	}
	if o.byTicket == nil {
		o.byTicket = map[rsocket.Ticket]*Carrier{}
	}
	_, _ = rand.Read(ticket[:]) // it never fails
	o.byTicket[ticket] = to
	return ticket, true
}

// An offer is the listener's answer to the latest seek. The carrier's lock guards it.
type offer struct {
	preparing bool
	candidate // its QP is zero until one has come
	proved    bool
}

func (c *Carrier) withdrawOffer() {
	if c.offer.qp != (qpstream.Raw{}) {
		c.offer.qp.Fail(errPeerStopped)
	}
	if c.offer.ticket != (rsocket.Ticket{}) {
		_, _ = c.options.Offers.Redeem(c.offer.ticket) // so that nobody else can
	}
	c.offer = offer{}
}

func (c *Carrier) receiveAsListener(r record) error {
	switch {
	case r.kind == recordSeek && !c.offer.preparing:
		if c.offer.proved { // our way, so the dialler's packet was lost
			c.noteReason(c.options.Explain(ErrLargePackets))
		}
		c.withdrawOffer()
		c.offer.preparing = true
		go c.makeOffer()
	case r.kind == recordSwitch && c.offer.proved && r.ticket() == c.offer.ticket:
		to := c.offer.candidate
		c.offer = offer{}
		c.switchOut(to)
		c.switchIn()
	case r.kind == recordSwitch:
		return violation("it switched to a queue pair that has not been proved")
	default:
		return r.outOfTurn()
	}
	return nil
}

func (c *Carrier) makeOffer() {
	others := c.options.Offers.Others(c.info.Local.Addr())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	answer := record{kind: recordOffer}
	ticket, open := c.options.Offers.issue(c)
	if c.offer = (offer{candidate: candidate{ticket: ticket}}); open {
		answer.body = ticket[:]
		for _, address := range others {
			answer.body = appendAddress(answer.body, address)
		}
	}
	if err := c.control.answer(answer); err != nil {
		c.fail(err)
	}
}

// Join takes over the QP that has come with a redeemed ticket, and tells the dialler once that
// has carried a full packet. It must not have the lock.
func (c *Carrier) Join(ctx context.Context, ticket rsocket.Ticket, qp qpstream.Raw) {
	ctx, cancel := context.WithTimeout(ctx, proveLimit)
	defer cancel()
	err := qp.Prove(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && !c.closed && c.phase.onTCP() {
		c.noteReason(c.options.Explain(ErrLargePackets))
	}
	if err != nil || c.offer.ticket != ticket {
		qp.Fail(ErrLargePackets)
		return
	}
	c.offer.qp, c.offer.proved = qp, true
	c.talk(joined(ticket, qp.Stream().RemoteAddr()))
}
