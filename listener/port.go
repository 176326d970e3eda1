package listener

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A port is one port number on all of its transports. Its goroutines never point back
// to the Listener, so that becomes unreachable when the program drops it.
type port struct {
	network string
	config  Config
	anyPort bool

	// These do not change once started is closed.
	address *net.TCPAddr
	doors   []door
	started chan struct{}

	handshake secure.Handshake // nil without TLS
	arrivals  chan arrival
	pumping   sync.WaitGroup

	closeOnce sync.Once
	open      context.Context // ends with Close
	stop      context.CancelFunc
}

type arrival struct {
	conn net.Conn
	err  error
}

func newPort(network string, config Config) *port {
	p := &port{
		network:  network,
		config:   config,
		started:  make(chan struct{}),
		arrivals: make(chan arrival),
	}
	p.open, p.stop = context.WithCancel(context.Background())
	if config.TLS != nil {
		p.handshake = secure.Server(config.TLS)
	}
	return p
}

// pump holds one connection at most. The rest wait in their transport's backlog.
func (p *port) pump(from door) {
	gate := newTLSGate()
	for !p.isClosed() {
		switch conn, err := from.next(); {
		case err != nil:
			p.offer(arrival{err: err})
		case p.handshake != nil && from.transport != rconn.QUIC: // which has TLS inside
			p.admit(conn, from, gate)
		default:
			p.deliver(conn, from)
		}
	}
}

func (p *port) deliver(conn net.Conn, from door) {
	fallback.Record(conn, p.whyNotRDMA(from), p.config.Logger)
	if !p.offer(arrival{conn: conn}) {
		netconn.Reset(conn)
	}
}

func (p *port) offer(next arrival) (taken bool) {
	select {
	case p.arrivals <- next:
		return true
	case <-p.open.Done():
		return false
	}
}

func (p *port) door(transport rconn.Transport) (_ door, wanted bool) {
	if i := slices.IndexFunc(p.doors, func(d door) bool { return d.transport == transport }); i >= 0 {
		return p.doors[i], true
	}
	return door{}, false
}

func (p *port) devicesDoor() (_ door, wanted bool) {
	if door, wanted := p.door(rconn.RDMA); wanted {
		return door, true
	}
	return p.door(rconn.IWARP)
}

// whyNotRDMA is the reason for a connection that comes through a door now.
func (p *port) whyNotRDMA(through door) *fallback.Reason {
	devices, wanted := p.devicesDoor()
	if through.chosen == "" || !wanted {
		return nil
	}
	return cmp.Or(devices.whyDown(), &fallback.Reason{Cause: through.chosen})
}

func (p *port) close() error {
	err := net.ErrClosed
	p.closeOnce.Do(func() {
		p.stop()
		err = p.closeDoors()
		p.pumping.Wait()
	})
	return err
}

// closeDoors shuts TCP first, so that no dial finds only that open.
func (p *port) closeDoors() (err error) {
	if tcp, wanted := p.door(rconn.TCP); wanted {
		err = tcp.close()
	}
	for _, door := range p.doors {
		if door.transport != rconn.TCP && !door.isShut() {
			err = errors.Join(err, door.close())
		}
	}
	return err
}

func (p *port) isClosed() bool { return p.open.Err() != nil }
