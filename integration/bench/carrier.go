//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A carrier is a transport of the library with TCP behind it, as by default, or else a network of
// the kernel's.
type carrier struct {
	Library rconn.Transport
	Network string
	Host    string
	// Dedicated gives each connection a queue pair or a segment of its own.
	Dedicated bool
	// Yamux has that library multiplex the connections over one bare rsocket.
	Yamux bool
	// Bridge has package ibverbs drive the device.
	Bridge bool
}

func (c carrier) config() rconn.Config {
	return rconn.Config{Transports: []rconn.Transport{c.Library, rconn.TCP}, Dedicated: c.Dedicated, Rsockets: c.Yamux}
}

func (c carrier) listen() (net.Listener, error) {
	address := net.JoinHostPort(c.Host, "0")
	switch c.Network {
	case smcNetwork:
		return listenSMC(c.Host)
	case "tcp":
		return net.Listen(c.Network, address)
	}
	config := listener.Config(c.config())
	l, err := config.Listen(context.Background(), "tcp", address)
	if err != nil || !c.Yamux {
		return l, err
	}
	return yamuxListener{l, sync.OnceValues(func() (*yamux.Session, error) {
		conn, err := l.Accept()
		if err != nil {
			return nil, err
		}
		return yamux.Server(conn, nil)
	})}, nil
}

// A yamuxListener accepts the streams of one connection.
type yamuxListener struct {
	net.Listener
	session func() (*yamux.Session, error)
}

func (l yamuxListener) Accept() (net.Conn, error) {
	session, err := l.session()
	if err != nil {
		return nil, err
	}
	if stream, err := session.Accept(); err == nil {
		return stream, nil
	}
	return l.Listener.Accept() // the client has gone, and says so if it has failed
}

// A client makes the connections to one server.
type client struct {
	dial func() (net.Conn, error)
	// check fails if the first connection has left its transport.
	check func() error
}

func (c carrier) client(address string) (client, error) {
	unchecked := func() error { return nil }
	switch c.Network {
	case smcNetwork:
		return smcClient(address)
	case "tcp":
		return client{func() (net.Conn, error) { return net.Dial(c.Network, address) }, unchecked}, nil
	}
	// A guest can be too slow for a first dial's usual limit.
	ctx, dialer := dial.WithAnswerLimit(context.Background(), time.Minute), rconn.Dialer{Config: c.config()}
	if c.Yamux {
		ctx = rdma.WithoutTrunks(ctx)
	}
	var first net.Conn
	var once sync.Once
	ours := client{check: func() error { return c.check(first) }, dial: func() (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		once.Do(func() { first = conn })
		return conn, c.check(conn)
	}}
	if !c.Yamux {
		return ours, nil
	}
	conn, err := ours.dial()
	if err != nil {
		return client{}, err
	}
	session, err := yamux.Client(conn, nil)
	return client{session.Open, ours.check}, err
}

func (c carrier) check(conn net.Conn) error {
	if used := rconn.TransportOf(conn); used != c.Library {
		return fmt.Errorf("a connection is on %s: %w", used, fallback.ReasonOf(conn))
	}
	return nil
}
