package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/logging"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// Config has the fields of rconn.Config, which documents them, so that both it and
// listener.Config convert to this one type. Name is rconn.Transport.
type Config[Name ~string] struct {
	Transports                []Name
	KeepAlive                 time.Duration
	KeepAliveConfig           net.KeepAliveConfig
	Control                   func(network, address string, c syscall.RawConn) error
	SendDepth, ReceiveDepth   int
	InlineSize                int
	SendBuffer, ReceiveBuffer int
	PeerMappings              int
	TypeOfService             uint8
	AckTimeout                time.Duration
	Rsockets, RsocketsFork    bool
	Dedicated                 bool
	TLS                       *tls.Config
	Logger                    *slog.Logger
}

// Options returns the options for one dial or listener, which uses the listed transports.
func (c Config[Name]) Options(network string, listed []Transport) (Options, error) {
	rsockets, badRsockets := RsocketsInEnvironment()
	fork, badFork := c.Forks()
	if fork && slices.ContainsFunc(listed, func(t Transport) bool { return t.Properties().Name != "rdma" }) {
		badFork = errForkNeedsRDMA
	}
	_, badPreference := driver.PreferenceInEnvironment() // a fallback would hide the mistake
	err := errors.Join(badRsockets, badFork, badPreference)
	if c.Logger == nil {
		var badLevel error
		c.Logger, badLevel = logging.FromEnvironment()
		err = errors.Join(err, badLevel)
	}
	return Options{
		Network:   network,
		WithTCP:   slices.ContainsFunc(listed, func(t Transport) bool { return t.Properties().Native }),
		KeepAlive: keepAliveOf(c.KeepAlive, c.KeepAliveConfig),
		Sizes: qpstream.Sizes{
			SendDepth: c.SendDepth, ReceiveDepth: c.ReceiveDepth, InlineSize: c.InlineSize,
			SendBuffer: c.SendBuffer, ReceiveBuffer: c.ReceiveBuffer, PeerMappings: c.PeerMappings,
		},
		Path:         cm.PathOptions{TypeOfService: c.TypeOfService, AckTimeout: c.AckTimeout},
		Rsockets:     c.Rsockets || rsockets,
		RsocketsFork: fork,
		Dedicated:    c.Dedicated,
		TLS:          c.TLS,
		Logger:       c.Logger,
	}, err
}

// The environment variables that set Config.Rsockets and Config.RsocketsFork.
const (
	RsocketsVariable     = "RCONN_RSOCKETS"
	RsocketsForkVariable = "RCONN_RSOCKETS_FORK"
)

var errForkNeedsRDMA = errors.New("RsocketsFork takes the TCP port for its greeting and has no fallback, " +
	"so rdma must be the only transport: set Config.Transports or RCONN_TRANSPORTS=rdma")

// Forks reports whether RsocketsFork is set, here or in the environment.
func (c Config[Name]) Forks() (bool, error) {
	set, err := switchInEnvironment(RsocketsForkVariable)
	return set || c.RsocketsFork, err
}

// RsocketsInEnvironment reads RsocketsVariable.
func RsocketsInEnvironment() (bool, error) { return switchInEnvironment(RsocketsVariable) }

// An env file, unlike a shell, leaves quotes in a value.
func switchInEnvironment(variable string) (bool, error) {
	switch setting := os.Getenv(variable); strings.ToLower(strings.Trim(setting, "\"' \t\r\n,;")) {
	case "1", "true", "yes", "on":
		return true, nil
	case "", "0", "false", "no", "off":
		return false, nil
	default:
		return false, fmt.Errorf("%s is %q; it must be 1 or 0", variable, setting)
	}
}

// Options are what dialling and listening have in common. A transport gets them checked,
// and ignores those that it has no use for.
type Options struct {
	// Network is "tcp", "tcp4" or "tcp6", whatever the transport.
	Network string
	// WithTCP says that TCP is listed too. A dialler then expects some servers to have
	// nothing else, and a listener holds the TCP port.
	WithTCP   bool
	KeepAlive KeepAlive
	Sizes     qpstream.Sizes
	Path      cm.PathOptions
	// Rsockets allows peers that cannot prove the TCP port, although TCP is listed.
	Rsockets bool
	// RsocketsFork puts librspreload's greeting over TCP before each RDMA handshake.
	RsocketsFork bool
	// Dedicated gives each connection that is dialled a trunk of its own.
	Dedicated bool
	TLS       *tls.Config  // may be nil
	Logger    *slog.Logger // may be nil
}

// CheckRanges refuses sizes and path options that no device could take.
func (o Options) CheckRanges() error { return errors.Join(o.Sizes.Check(), o.Path.Check()) }

// LogRepeated is Log for what can happen once for each connection. Its repeats are counted, and
// logged once a minute.
func (o Options) LogRepeated(level slog.Level, message string, attributes ...slog.Attr) {
	logging.Log(context.Background(), o.Logger, logging.Event{Level: level, Message: message, Attributes: attributes})
}

// Log writes to the user's logger, if there is one. It is for changes of state, each of which
// outdates the last, so none is held back.
func (o Options) Log(level slog.Level, message string, attributes ...slog.Attr) {
	if o.Logger != nil {
		o.Logger.LogAttrs(context.Background(), level, message, attributes...)
	}
}

// DialOptions are the options of a dial.
type DialOptions struct {
	Options
	// Begun is what an Opener has left for this attempt, or nil.
	Begun *trunk.Opening
	// Address is what the user has dialled, before any look-up.
	Address string
	// Local is the address to dial from. The route chooses what it leaves open, or all if it is nil.
	Local *net.TCPAddr
	// Control has passed the address that a transport is given, unless that is TCP.
	Control DialControl
}

// Host returns the name or IP that was dialled, which may be empty.
func (o DialOptions) Host() string {
	host, _, _ := net.SplitHostPort(o.Address)
	return host
}

// Source returns Local as package net takes it.
func (o DialOptions) Source() net.Addr {
	if o.Local == nil { // a nil pointer would make an interface that is not nil
		return nil
	}
	return o.Local
}

// ListenOptions are the options of a listener.
type ListenOptions struct {
	Options
	// AnyPort says that the user has asked for port 0, so another port can be tried.
	AnyPort bool
	// Bound says that the address is the one which another transport has bound.
	Bound bool
	// AwaitPorts says that the TCP port is shared, so a port that is taken is no error.
	AwaitPorts bool
	// Socket, if set, is the TCP listener. Otherwise SocketControl, if set, sees the new one.
	Socket        net.Listener
	SocketControl func(network, address string, c syscall.RawConn) error
	// Control is the TCP port, if that is listed. An RDMA dialler must then prove that it reaches it.
	Control *control.Port
	// Ports gives the streams of all the listener's trunks their source ports.
	Ports *trunk.Ports
	// RDMAChanged is for an RDMA transport to call when its listener goes down, with the
	// reason, and when it comes up, with nil. It is not told how the listener starts.
	RDMAChanged func(*fallback.Reason)
}

// IPv6Only reports whether IPv6's wildcard leaves IPv4 out.
func (o ListenOptions) IPv6Only() bool { return o.Network == "tcp6" }

// LocalAddr returns the address that net.Listen would bind, or the error of Listen.
func (o ListenOptions) LocalAddr(ctx context.Context, address string) (netip.AddrPort, error) {
	candidates, err := Resolve(ctx, nil, o.Network, address)
	if err != nil {
		return netip.AddrPort{}, &net.OpError{Op: "listen", Net: o.Network, Err: err}
	}
	// Package net too takes one address of a name, and prefers IPv4.
	local := candidates[max(0, slices.IndexFunc(candidates, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	if local.Addr().IsUnspecified() && !o.Bound {
		local = netip.AddrPortFrom(wildcard(o.Network), local.Port())
	}
	return local, nil
}

// OpError makes a cause the error of Listen.
func (o ListenOptions) OpError(local netip.AddrPort, cause error) error {
	return &net.OpError{Op: "listen", Net: o.Network, Addr: net.TCPAddrFromAddrPort(local), Err: cause}
}
