package resume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A Dialler is how the dialling end gets new QPs and control connections. All may block.
type Dialler struct {
	// Sources returns addresses to dial from, on other devices than the first QP's.
	Sources func() []netip.Addr
	// Connect makes a QP to the listener's port. It has the carrier's lock as its own.
	Connect func(context.Context, Path, rsocket.Ticket) (qpstream.Raw, error)
	// Redial follows the loss of the control connection, and leads to SetControl if it can.
	Redial func()
}

// A Path is a way to the listener. If From is zero, the route chooses it.
type Path struct{ From, To netip.Addr }

const (
	// A path that does not answer is tried again after seekPause. With maxPaths of them, a round
	// and its pause take 12 s at most.
	maxPaths                = 2 + MaxOffered
	seekPause, connectLimit = 2 * time.Second, 2 * time.Second
	// proveLimit is for a packet of the full size, and allows for a few retries.
	proveLimit = 3 * time.Second

	// The pause doubles with each QP that fails its proof, or fails within steadyAfter.
	minPenalty, maxPenalty = time.Second, 5 * time.Minute
	steadyAfter            = time.Minute
)

// ErrLargePackets says that a new QP was connected, and then did not carry a packet of the full size.
var ErrLargePackets = errors.New("a new queue pair did not carry a packet of the full size")

// A seeker is the dialler's search for a new QP, on a goroutine that lasts while the carrier is on
// TCP. The carrier's lock guards it.
type seeker struct {
	asked   bool        // an offer is due
	answers chan record // the listener's offer, and then its joined
	ticket  rsocket.Ticket
	penalty time.Duration
	path    Path // the latest QP's, or zero for the first
}

// A candidate is a QP that neither end has switched to.
type candidate struct {
	ticket rsocket.Ticket
	qp     qpstream.Raw
}

func (c *Carrier) startSeeking() {
	if time.Since(c.since) >= steadyAfter {
		c.seeker.penalty = 0
	}
	c.seeker.answers = make(chan record, 2)
	go c.seek(c.seeker.answers, c.seeker.penalize(), cmp.Or(c.seeker.path, Path{To: c.info.Remote.Addr()}))
}

func (s *seeker) penalize() time.Duration {
	s.penalty = min(max(2*s.penalty, minPenalty), maxPenalty)
	return s.penalty
}

var errNoMoreOffers = errors.New("the listener or the trunk has closed")

// seek tries the path that has failed last of all.
func (c *Carrier) seek(answers <-chan record, pause time.Duration, failed Path) {
	for {
		select {
		case <-time.After(pause):
		case <-c.alive.Done():
			return
		}
		pause = seekPause
		var unproven error
		for turn, turns := 0, 1; turn < turns; turn++ {
			ticket, addresses, err := c.askForOffer(answers)
			if err != nil {
				return
			}
			paths := c.pathsTo(addresses, failed)
			turns = len(paths)
			switch err := c.try(answers, paths[turn%turns], ticket); {
			case err == nil:
				return
			case errors.Is(err, ErrLargePackets):
				unproven = err
			}
		}
		if unproven != nil {
			c.mu.Lock()
			pause = c.seeker.penalize()
			c.noteReason(c.options.Explain(unproven))
			c.mu.Unlock()
		}
	}
}

// askForOffer returns the listener's addresses, the dialled one first.
func (c *Carrier) askForOffer(answers <-chan record) (ticket rsocket.Ticket, _ []netip.Addr, _ error) {
	c.mu.Lock()
	c.seeker.asked = true
	for len(answers) > 0 { // a joined that came too late
		<-answers
	}
	c.talk(record{kind: recordSeek})
	c.mu.Unlock()

	var offer record
	select {
	case offer = <-answers:
	case <-c.alive.Done():
	}
	if len(offer.body) == 0 {
		return ticket, nil, errNoMoreOffers
	}
	return offer.ticket(), append([]netip.Addr{c.info.Remote.Addr()}, offer.offered()...), nil
}

// pathsTo returns the route to each address, and then ways to the first from our other devices.
// One path is kept for last.
func (c *Carrier) pathsTo(addresses []netip.Addr, last Path) (paths []Path) {
	for _, to := range addresses {
		paths = append(paths, Path{To: to})
	}
	for _, from := range c.options.Dialler.Sources() {
		paths = append(paths, Path{from, addresses[0]})
	}
	paths = paths[:min(len(paths), maxPaths)]
	if at := slices.Index(paths, last); at >= 0 {
		paths = append(slices.Delete(paths, at, at+1), last)
	}
	return paths
}

// try switches to a new QP if that carries full packets both ways. The listener must also say,
// over TCP, that it has this very QP: whoever holds the RDMA port has seen the ticket.
func (c *Carrier) try(answers <-chan record, path Path, ticket rsocket.Ticket) error {
	ctx, cancel := context.WithTimeout(c.alive, connectLimit)
	defer cancel()
	qp, err := c.options.Dialler.Connect(ctx, path, ticket)
	if err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(c.alive, proveLimit)
	defer cancel()
	if err = qp.Prove(ctx); err == nil {
		err = awaitJoined(ctx, answers, joined(ticket, qp.Stream().LocalAddr()))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || c.closed {
		qp.Fail(ErrLargePackets)
		return fmt.Errorf("%w, to or from %v", ErrLargePackets, path.To)
	}
	c.seeker.ticket, c.seeker.path = ticket, path
	c.phase.switchFirst()
	c.switchOut(candidate{ticket, qp})
	return nil
}

func awaitJoined(ctx context.Context, answers <-chan record, want record) error {
	select {
	case got := <-answers:
		if !bytes.Equal(got.body, want.body) {
			return errors.New("another has used the ticket")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Carrier) receiveAsDialler(r record) error {
	s := &c.seeker
	switch {
	case r.kind == recordSwitch && s.ticket != rsocket.Ticket{} && r.ticket() == s.ticket:
		s.ticket = rsocket.Ticket{}
		c.switchIn()
		return nil
	case r.kind == recordJoined && s.asked:
		return nil // it has crossed our seek
	case r.kind == recordOffer && s.asked:
		s.asked = false
	case r.kind != recordJoined:
		return r.outOfTurn()
	}
	select {
	case s.answers <- record{r.kind, slices.Clone(r.body)}:
		return nil
	default:
		return r.outOfTurn()
	}
}
