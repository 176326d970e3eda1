package remote

import (
	"cmp"
	"fmt"
	"net"
	"net/rpc"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A Host is where an Agent runs.
type Host struct {
	Control *rpc.Client
	// Patience bounds the calls that no deadline does.
	Patience time.Duration
}

func call[Reply any](h Host, method string, request any) (reply Reply, err error) {
	var giveUp <-chan time.Time
	if !slices.Contains([]string{"Accept", "Read", "Write", "Echo"}, method) {
		giveUp = time.After(h.Patience)
	}
	var answer Reply // which may still be written after we have given up
	select {
	case done := <-h.Control.Go("Agent."+method, request, &answer, make(chan *rpc.Call, 1)).Done:
		if done.Error != nil {
			// Not wrapped: this must never pass for the error of a connection under test.
			return reply, fmt.Errorf("asking the agent to %s: %s", method, done.Error.Error())
		}
		return answer, nil
	case <-giveUp:
		return reply, fmt.Errorf("asking the agent to %s: no answer in %v", method, h.Patience)
	}
}

// Listen listens on the host.
func (h Host) Listen(options Options, network, address string) (*Listener, error) {
	opened, err := call[Opened](h, "Listen", OpenRequest{options, network, address})
	if err = cmp.Or(err, opened.Err.unpack()); err != nil {
		return nil, err
	}
	return &Listener{object{h, opened}}, nil
}

// Dial dials from the host.
func (h Host) Dial(options Options, network, address string) (*Conn, error) {
	return h.connect("Dial", OpenRequest{options, network, address})
}

func (h Host) connect(method string, request any) (*Conn, error) {
	opened, err := call[Opened](h, method, request)
	if err = cmp.Or(err, opened.Err.unpack()); err != nil {
		return nil, err
	}
	return &Conn{object{h, opened}}, nil
}

// An object is what listeners and connections have in common.
type object struct {
	host   Host
	opened Opened
}

func (o *object) do(method string, request any) (Result, error) {
	result, err := call[Result](o.host, method, request)
	return result, cmp.Or(err, result.Err.unpack())
}

func (o *object) close(side Side) error {
	_, err := o.do("Close", Change{Handle: o.opened.Handle, Side: side})
	return err
}

func (o *object) setDeadline(side Side, t time.Time) error {
	_, err := o.do("SetDeadline", Change{Handle: o.opened.Handle, Side: side, HasDeadline: !t.IsZero(), Within: time.Until(t)})
	return err
}

func (o *object) Close() error                  { return o.close(Both) }
func (o *object) SetDeadline(t time.Time) error { return o.setDeadline(Both, t) }

// A Listener stands for one on a Host.
type Listener struct{ object }

// Accept returns a *Conn.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.host.connect("Accept", l.opened.Handle)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Addr returns the listener's address.
func (l *Listener) Addr() net.Addr { return l.opened.Local }

// Cause returns why the listener takes no RDMA at present, or "".
func (l *Listener) Cause() (fallback.Cause, error) {
	return call[fallback.Cause](l.host, "Cause", l.opened.Handle)
}

// A Conn stands for a connection's end on a Host. Its methods are those of a
// *net.TCPConn, except where they say more.
type Conn struct{ object }

func (c *Conn) Read(p []byte) (int, error) {
	result, err := c.do("Read", Transfer{Handle: c.opened.Handle, Size: len(p)})
	return copy(p, result.Data), err
}

func (c *Conn) Write(p []byte) (int, error) {
	result, err := c.do("Write", Transfer{Handle: c.opened.Handle, Data: p})
	return result.Count, err
}

// Echo is Agent.Echo.
func (c *Conn) Echo() (Result, error) { return c.do("Echo", c.opened.Handle) }

// CloseRead closes the reading side.
func (c *Conn) CloseRead() error { return c.close(Reading) }

// CloseWrite closes the writing side.
func (c *Conn) CloseWrite() error { return c.close(Writing) }

// SetReadDeadline sets the deadline of Reads.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(Reading, t) }

// SetWriteDeadline sets the deadline of Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(Writing, t) }

// LocalAddr returns the address on the host.
func (c *Conn) LocalAddr() net.Addr { return c.opened.Local }

// RemoteAddr returns the address of its peer.
func (c *Conn) RemoteAddr() net.Addr { return c.opened.Remote }

// Transport returns what carries the real connection.
func (c *Conn) Transport() rconn.Transport { return c.opened.Transport }

// Cause returns why the real connection is not on RDMA, or "".
func (c *Conn) Cause() fallback.Cause { return c.opened.Cause }
