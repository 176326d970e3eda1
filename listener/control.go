package listener

import (
	"net"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// RDMA's control connections come in through the TCP port, among the plain ones.

// maxReadAhead is how many plain connections are taken from the kernel to get at a control
// connection behind them. It is Linux's usual backlog.
const maxReadAhead = 4096

// besideControl returns what the TCP port's accept loop calls in place of admit.
func (p *port) besideControl(admit func(net.Conn)) func(net.Conn) {
	p.admitTCP = admit
	ahead := make(chan struct{}, maxReadAhead) // a semaphore
	var last chan struct{}                     // closed when the latest plain connection is admitted
	return func(conn net.Conn) {
		if p.options.Control.Take(conn) {
			return
		}
		ahead <- struct{}{}
		before, done := last, make(chan struct{})
		last = done
		p.running.Go(func() {
			if before != nil {
				<-before // Accept gives them in the kernel's order
			}
			admit(conn)
			<-ahead
			close(done)
		})
		select {
		case <-done:
		case <-p.options.Control.Wanted(): // a dial must succeed before the program accepts, as on TCP
		}
	}
}

// release takes back a connection that was held for a control connection, and is none.
func (p *port) release(conn net.Conn) {
	if p.hasEnded() { // which has cut the hold short, so a greeting may yet come
		netconn.Reset(conn)
	} else {
		p.running.Go(func() { p.admitTCP(conn) })
	}
}
