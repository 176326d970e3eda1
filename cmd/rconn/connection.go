package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A connection is one of the library's, on any transport.
type connection interface {
	net.Conn
	CloseWrite() error
}

func timeoutFlag(timeout *time.Duration) cli.Flag {
	return &cli.DurationFlag{
		Name: "timeout", Usage: "give up a dial after this `time`; 0 leaves it to the kernel",
		Value: 10 * time.Second, Destination: timeout, Validator: atLeast[time.Duration](0),
	}
}

func asConnection(conn net.Conn, err error) (connection, error) {
	if err != nil {
		return nil, err
	}
	return conn.(connection), nil
}

// listen returns a listener that is closed when the context ends.
func listen(ctx context.Context, config rconn.Config, address string, reports *printer) (net.Listener, error) {
	config.Logger = libraryLog{reports: reports, listening: true}.logger()
	l, err := (*listener.Config)(&config).Listen(ctx, "tcp", address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = l.Close() })
	}
	return l, err
}

// drain waits until the process may exit without loss. For TCP that is at once, since the
// kernel goes on sending. rconn.Drain would wait for a slow reader, which an idle limit would then reset.
func drain(ctx context.Context, conn net.Conn) error {
	if draining, ok := conn.(interface{ Drain(context.Context) error }); ok {
		return draining.Drain(ctx)
	}
	return nil
}

// A whyNot is a fallback.Reason in a report.
type whyNot struct {
	Cause  fallback.Cause `json:"cause"`
	Text   string         `json:"text"`
	Advice string         `json:"advice"`
}

func newWhyNot(reason *fallback.Reason) *whyNot {
	if reason == nil {
		return nil
	}
	return &whyNot{reason.Cause, reason.Error(), reason.Cause.Advice()}
}

// after continues a line, if there is a reason.
func (w *whyNot) after(line string) string {
	if w == nil {
		return line
	}
	return fmt.Sprintf("%s; not RDMA: %s; %s", line, w.Text, w.Advice)
}

type listening struct {
	Event    string  `json:"event"`
	Address  string  `json:"address"`
	Fallback *whyNot `json:"fallback,omitempty"`
}

func newListening(l net.Listener) listening {
	return listening{"listening", l.Addr().String(), newWhyNot(l.(*listener.Listener).Reason())}
}

func (l listening) lines() []string { return []string{l.Fallback.after("listening on " + l.Address)} }

// A peer is the far end of a connection in a report.
type peer struct {
	Address   string          `json:"address"`
	Transport rconn.Transport `json:"transport"`
	Fallback  *whyNot         `json:"fallback,omitempty"`
}

func peerOf(conn net.Conn) peer {
	return peer{conn.RemoteAddr().String(), rconn.TransportOf(conn), newWhyNot(fallback.ReasonOf(conn))}
}

func (p peer) String() string { return fmt.Sprintf("%s over %s", p.Address, p.Transport) }
