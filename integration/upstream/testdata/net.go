// The overlay adds this file to package net, and renames the two methods that it wraps.

package net

import (
	"context"
	"internal/stringslite"
	"io"
	"runtime"
)

// These, if set, take every TCP dial and listen but the library's own.
var (
	RedirectDial   func(*Dialer, context.Context, string, string) (Conn, error)
	RedirectListen func(*ListenConfig, context.Context, string, string) (Listener, error)
)

func (d *Dialer) DialContext(ctx context.Context, network, address string) (Conn, error) {
	if RedirectDial != nil && redirected(network) {
		return RedirectDial(d, ctx, network, address)
	}
	return d.plainDialContext(ctx, network, address)
}

func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (Listener, error) {
	if RedirectListen != nil && redirected(network) {
		return RedirectListen(lc, ctx, network, address)
	}
	return lc.plainListen(ctx, network, address)
}

// redirected goes by the nearest caller outside this package.
func redirected(network string) bool {
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
	frame, more := frames.Next()
	for more && stringslite.HasPrefix(frame.Function, "net.") {
		frame, more = frames.Next()
	}
	return stringslite.HasPrefix(network, "tcp") && !stringslite.HasPrefix(frame.Function, "github.com/rdmaconn/rdmaconn/")
}

// TCPStream stands for *TCPConn in tests that want no more of it than this.
type TCPStream interface {
	Conn
	io.ReaderFrom
	CloseRead() error
	CloseWrite() error
}

// DialTCPStream stands for DialTCP in them.
func DialTCPStream(network string, _, remote *TCPAddr) (TCPStream, error) {
	conn, err := Dial(network, remote.String())
	if err != nil {
		return nil, err
	}
	return conn.(TCPStream), nil
}
