package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

var (
	errNilListener  = errors.New("the *net.TCPListener is nil")
	errNotListening = errors.New("the socket is not listening; under systemd, a socket unit must have Accept=no")
	errNoSocket     = fmt.Errorf("%w: tcp is not among the listener's transports, so it can have no TCP socket", errors.ErrUnsupported)
)

// From is Config.From with the default options.
func From(socket *net.TCPListener) (net.Listener, error) { return new(Config).From(socket) }

// From adds the other transports to a TCP socket that is listening already, as one from systemd
// or from another process's Listener.File. The result is a *Listener, which takes the socket
// over and clears its deadline. After an error the socket is as it was.
//
// While another process has the port on RDMA, shm or QUIC, the Listener's Reason says so, and it
// takes each as soon as that is free. Transports must have TCP, and Control is not called.
func (c *Config) From(socket *net.TCPListener) (net.Listener, error) {
	if socket == nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: errNilListener}
	}
	state, err := inspect(socket)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	p, err := c.adopt(context.Background(), socket, state)
	if err != nil {
		return nil, err
	}
	// If these fail the socket has been closed since, which Accept will say.
	_, _ = socket.SetDeadline(time.Time{}), setNonblocking(socket)
	p.start()
	return newListener(p), nil
}

// adopt is bind for a socket that has been bound. It does not touch that.
func (c *Config) adopt(ctx context.Context, socket net.Listener, state socketState) (*port, error) {
	address := socket.Addr().(*net.TCPAddr)
	network := state.network(address)
	options, listed, err := c.check(network)
	if err == nil && !options.WithTCP {
		err = errNoSocket
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: address, Err: err}
	}
	p := newPort(options, transport.TCPOf(ctx))
	p.address, p.options.Socket = address, socket
	p.options.Control.Share(cmp.Or(state.sharing(), rsocket.SharedSocket))
	ordered := inBindOrder(listed)
	if err := p.openEach(ctx, address.String(), append(ordered[1:], ordered[0])); err != nil { // TCP last, so it stays open
		_ = p.abort() // the failure to open says more
		return nil, err
	}
	return p, nil
}
