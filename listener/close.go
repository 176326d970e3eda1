package listener

import (
	"errors"
	"net"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/logging"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// drainLimit is how long a port that has been handed over keeps connections for Accept. It
// outlasts the hold on one that may be a control connection.
const drainLimit = 6 * time.Second

func (p *port) close() error {
	err := net.ErrClosed
	p.closeOnce.Do(func() {
		if p.closed.Store(true); p.sharing() == rsocket.Exclusive {
			err = p.abort()
		} else {
			err = p.handOver()
		}
		logging.Flush(p.options.Logger)
	})
	return err
}

// abort resets the connections that have not been accepted. It is called once.
func (p *port) abort() error {
	p.stop()
	err := p.endSubListeners(transport.Listener.Close)
	p.running.Wait()
	return err
}

// handOver frees the port for a process that shares it. That gets the connections which are in
// the socket's backlog, but those that have come further can be served only here.
func (p *port) handOver() error {
	hadOthers := slices.ContainsFunc(p.subs, func(sub subListener) bool { return !sub.Native && sub.down() == nil })
	err := p.endSubListeners(transport.Listener.Retire)
	abort := func() { _ = p.abort() } // the ports are free already
	limit := time.AfterFunc(drainLimit, abort)
	go func() {
		if p.running.Wait(); limit.Stop() {
			abort()
		}
	}()
	if hadOthers {
		// The program hangs up on its idle clients next, and they must find the successor up.
		time.Sleep(headStart)
	}
	return err
}

// endSubListeners ends TCP's first, so that no dial finds only that open.
func (p *port) endSubListeners(end func(transport.Listener) error) (err error) {
	for _, native := range []bool{true, false} {
		for _, sub := range p.subs {
			if sub.Native == native && sub.disabled == nil {
				err = errors.Join(err, end(sub.listener))
			}
		}
	}
	return err
}
