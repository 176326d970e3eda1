package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type (
	listenFunc = func(ctx context.Context, network, address string) (net.Listener, error)
	dialFunc   = func(ctx context.Context, network, address string) (net.Conn, error)
)

// A network is a way to listen and dial that should behave as TCP does.
type network struct {
	host      string
	dialHost  string // where dials come from
	transport rconn.Transport
	listen    listenFunc
	dial      dialFunc

	// protected says that Config.TLS is set.
	protected bool
	// bare says that connections are bare rsockets.
	bare bool
	// emulatedTCP says that TCP is not the kernel's, so there are no descriptors.
	emulatedTCP bool
	// otherFamily is the listening host's address in the other IP family, if it has one.
	otherFamily string
	// hooked gives dial with those. It is nil where there are no names.
	hooked func(dialHooks) dialFunc
	// childDials is how another process dials as this network does: a key of childDialers,
	// or the name of a transport. It is empty where none can.
	childDials string
	// listenWatchfully, if it is set, is listen with a short keep-alive. It saves
	// time where only silence tells of a dialler's death.
	listenWatchfully listenFunc
	// cut, if it is set, drops all packets between the two hosts.
	cut func() (restore func())
}

const withPackageNet = "package net"

// only leaves no room for a fallback, so a slow guest cannot change the transport.
func only(transport rconn.Transport) rconn.Config {
	return rconn.Config{Transports: []rconn.Transport{transport}}
}

func libraryNetwork(host string, transport rconn.Transport, config rconn.Config) network {
	hooked := func(hooks dialHooks) dialFunc {
		return (&rconn.Dialer{Config: config, Resolver: hooks.resolver, ControlContext: hooks.control}).DialContext
	}
	return network{
		host: host, dialHost: host, transport: transport, childDials: string(transport),
		listen: (*listener.Config)(&config).Listen, dial: hooked(dialHooks{}), hooked: hooked,
	}
}

func (n network) isSocket() bool { return n.transport == rconn.TCP && !n.protected }

func (n network) alsoAt(otherFamily string) network {
	n.otherFamily = otherFamily
	return n
}

// loopbackIPv6 is empty where there is none, as in many containers.
func loopbackIPv6() string {
	if nettest.SupportsIPv6() {
		return "::1"
	}
	return ""
}

var (
	// packageNet is the control, which shows that a test is right about TCP.
	packageNet = network{
		host: "127.0.0.1", dialHost: "127.0.0.1", transport: rconn.TCP, childDials: withPackageNet,
		listen: new(net.ListenConfig).Listen, dial: new(net.Dialer).DialContext,
		hooked: func(hooks dialHooks) dialFunc {
			return (&net.Dialer{Resolver: hooks.resolver, ControlContext: hooks.control}).DialContext
		},
	}
	tcpFallback  = libraryNetwork("127.0.0.1", rconn.TCP, rconn.Config{})
	sharedMemory = libraryNetwork("127.0.0.1", rconn.SHM, only(rconn.SHM))
	softRoCE     = libraryNetwork(testbed.IPv4, rconn.RDMA, only(rconn.RDMA))
	softRoCEIPv6 = libraryNetwork(testbed.IPv6, rconn.RDMA, only(rconn.RDMA))

	// defaultRoCE has no settings, and so a control connection beside each trunk.
	defaultRoCE = libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{}).patient().named("defaults")
	// dedicatedRoCE makes a queue pair for each connection, as does bareRoCE.
	dedicatedRoCE = dedicatedOn(testbed.IPv4, rconn.RDMA).named("dedicated")
	bareRoCE      = softRoCE.withoutTrunks().named("bare")

	childDialers = map[string]dialFunc{
		withPackageNet:           packageNet.dial,
		defaultRoCE.childDials:   defaultRoCE.dial,
		dedicatedRoCE.childDials: dedicatedRoCE.dial,
		bareRoCE.childDials:      bareRoCE.dial,
	}
)

func (n network) named(childDials string) network {
	n.childDials = childDials
	return n
}

// dedicatedOn gives each connection a trunk of its own.
func dedicatedOn(host string, transport rconn.Transport) network {
	config := only(transport)
	config.Dedicated = true
	return libraryNetwork(host, transport, config)
}

// withoutTrunks dials as C does.
func (n network) withoutTrunks() network {
	n.bare, n.childDials = true, ""
	return n.diallingUnder(rdma.WithoutTrunks)
}

// patient gives RDMA the time that an emulated guest needs, before TCP has its turn.
func (n network) patient() network {
	return n.diallingUnder(func(ctx context.Context) context.Context { return dial.WithAnswerLimit(ctx, patience) })
}

func (n network) diallingUnder(change func(context.Context) context.Context) network {
	changed := func(usual dialFunc) dialFunc {
		return func(ctx context.Context, network, address string) (net.Conn, error) {
			return usual(change(ctx), network, address)
		}
	}
	if hooked := n.hooked; hooked != nil {
		n.hooked = func(hooks dialHooks) dialFunc { return changed(hooked(hooks)) }
	}
	n.dial = changed(n.dial)
	return n
}

func quicOn(host string) network {
	n := libraryNetwork(host, rconn.QUIC, only(rconn.QUIC))
	n.listenWatchfully = (&listener.Config{Transports: []rconn.Transport{rconn.QUIC}, KeepAlive: time.Second}).Listen
	return n
}

func dedicatedQUIC() network {
	config := only(rconn.QUIC)
	config.Dedicated = true
	n := libraryNetwork("127.0.0.1", rconn.QUIC, config)
	n.childDials = "" // another process would share
	return n
}

// halfCloser is what net/http looks for.
type halfCloser interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
}

func (n network) listener(t testing.TB) net.Listener {
	return n.listenerAt(t, net.JoinHostPort(n.host, "0"))
}

func (n network) listenerAt(t testing.TB, address string) net.Listener {
	l, err := n.listen(bounded(t), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func (n network) connect(t testing.TB, address string) halfCloser {
	conn, err := n.dial(bounded(t), "tcp", address)
	return n.adopt(t, conn, err)
}

func (n network) accept(t testing.TB, l net.Listener) halfCloser {
	setAcceptDeadline(t, l, patience)
	conn, err := l.Accept()
	return n.adopt(t, conn, err)
}

func setAcceptDeadline(t testing.TB, l net.Listener, fromNow time.Duration) {
	require.NoError(t, l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(fromNow)))
}

func (n network) adopt(t testing.TB, conn net.Conn, err error) halfCloser {
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.Equal(t, n.transport, transportOf(conn), "the reason: %v", fallback.ReasonOf(conn))
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(halfCloser)
}

func (n network) pair(t testing.TB) (client, server halfCloser) {
	l := n.listener(t)
	client = n.connect(t, l.Addr().String())
	return client, n.accept(t, l)
}

// makePipe is pair, in the form that package nettest wants.
func (n network) makePipe() (client, server net.Conn, stop func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l, err := n.listen(ctx, "tcp", net.JoinHostPort(n.host, "0"))
	if err != nil {
		return nil, nil, nil, err
	}
	defer l.Close()
	if client, err = n.dial(ctx, "tcp", l.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	if server, err = l.Accept(); err != nil {
		return nil, nil, nil, errors.Join(err, client.Close())
	}
	return client, server, func() { _, _ = client.Close(), server.Close() }, nil
}

// transportOf is rconn.TransportOf, also for an end that is in another process.
func transportOf(conn net.Conn) rconn.Transport {
	if far, ok := conn.(interface{ Transport() rconn.Transport }); ok {
		return far.Transport()
	}
	return rconn.TransportOf(conn)
}

func portOf(address net.Addr) string {
	_, port, _ := net.SplitHostPort(address.String())
	return port
}

// noise returns the same bytes for the same size.
func noise(size int) []byte {
	bytes := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(bytes)
	return bytes
}
