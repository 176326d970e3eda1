// Package redirect stands in for package net's Dial and Listen in other people's test
// suites. RCONN_TRANSPORTS chooses the transports, as in any program.
package redirect

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// RecordVariable names a file that gets a line for each end of each connection: Dialled
// or Accepted, the transport, and the reason for a fallback. Without it a suite is the control.
const RecordVariable = "RCONN_TEST_RECORD"

// An End says how a connection was come by.
type End string

// The ends.
const (
	Dialled  End = "dialled"
	Accepted End = "accepted"
)

// DeviceGoroutines are in the stacks of those that an RDMA device has. It stays open for two
// minutes after its last use. Those of listeners, trunks and connections are still leaks.
var DeviceGoroutines = []string{
	createdBy + "internal/poller.startQueue", createdBy + "verbs.routeEvents",
	createdBy + "cm.openChannel", createdBy + "cm.(*channel).openFile",
}

const createdBy = "created by github.com/rdmaconn/rdmaconn/"

// recordFile is read at once, since tests change the environment.
var recordFile = os.Getenv(RecordVariable)

// Wanted says whether this process is to use the library.
func Wanted() bool { return recordFile != "" }

// Dial has rconn do what d would.
func Dial(d *net.Dialer, ctx context.Context, network, address string) (net.Conn, error) { //nolint:revive // a method's signature
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}
	ours := rconn.Dialer{
		Config:  rconn.Config{KeepAlive: d.KeepAlive, KeepAliveConfig: d.KeepAliveConfig},
		Timeout: d.Timeout, Resolver: d.Resolver, Control: d.Control, ControlContext: d.ControlContext,
	}
	ours.LocalAddr, _ = d.LocalAddr.(*net.TCPAddr)
	// A busy machine must not change the transport.
	conn, err := ours.DialContext(dial.WithAnswerLimit(ctx, time.Minute), network, dialAddress(address))
	return adopt(Dialled, conn, err)
}

// Listen has package listener do what lc would.
func Listen(lc *net.ListenConfig, ctx context.Context, network, address string) (net.Listener, error) { //nolint:revive // a method's signature
	ours := listener.Config{KeepAlive: lc.KeepAlive, KeepAliveConfig: lc.KeepAliveConfig, Control: lc.Control}
	l, err := ours.Listen(ctx, network, listenAddress(address))
	if err != nil {
		return nil, err
	}
	return &recordingListener{l.(*listener.Listener)}, nil
}

type recordingListener struct{ *listener.Listener }

func (l *recordingListener) Addr() net.Addr { return shown(l.Listener.Addr()) }

func (l *recordingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return adopt(Accepted, conn, err)
}

func adopt(end End, conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	line := fmt.Sprint(end, " ", rconn.TransportOf(conn))
	if reason := fallback.ReasonOf(conn); reason != nil {
		line += " " + string(reason.Cause)
	}
	if err := record(line); err != nil {
		panic(err) // a suite might swallow an error
	}
	if ours, ok := conn.(*rconn.Conn); ok && inGuest {
		return &loopbackConn{ours}, nil
	}
	return conn, nil
}

// record appends at once, so that a suite's child processes count too.
func record(line string) error {
	file, err := os.OpenFile(recordFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = fmt.Fprintln(file, line)
	return err
}
