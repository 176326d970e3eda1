package listener

import (
	"net"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// RDMA's control connections come in through the TCP port, among the plain ones.

// maxReadAhead is how many plain connections are taken from the kernel to get at a control
// connection behind them. It is Linux's usual backlog.
const maxReadAhead = 4096

// release takes back a connection that was held for a control connection, and is none.
func (p *port) release(conn net.Conn) {
	select {
	case p.released <- conn:
	case <-p.open.Done():
		netconn.Reset(conn)
	}
}

func (p *port) admitReleased(from subListener, limiter handshakeLimiter) {
	for {
		select {
		case conn := <-p.released:
			p.admit(conn, from, limiter)
		case <-p.open.Done():
			return
		}
	}
}

// offerOrReadAhead waits for Accept, unless a control connection is expected meanwhile. A
// dial must succeed before the program accepts, as on TCP.
func (p *port) offerOrReadAhead(conn net.Conn) {
	result := acceptResult{conn: conn}
	select {
	case p.accepted <- result:
		return
	case <-p.options.Control.Wanted():
	case <-p.open.Done():
	}
	select {
	case p.readAhead <- struct{}{}:
		p.running.Go(func() {
			defer func() { <-p.readAhead }()
			p.offerOrReset(conn)
		})
	default:
		p.offerOrReset(conn)
	}
}
