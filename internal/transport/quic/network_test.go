package quic

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

var (
	serverAddress = netip.MustParseAddrPort("192.0.2.1:80")
	clientHost    = netip.MustParseAddr("192.0.2.2")
	otherHost     = netip.MustParseAddr("192.0.2.3")
)

// A network carries datagrams in memory, on synctest's clock.
type network struct {
	t         *testing.T
	options   Options
	dedicated bool
	trunks    trunk.Dialer[netip.Addr]

	mu       sync.Mutex
	faults   faults
	random   *rand.Rand
	sockets  map[netip.AddrPort]*simSocket
	lastPort uint16
	refusals []error
}

type faults struct {
	delay, jitter time.Duration // jitter reorders
	loss          float64
	mtu           int
	cut           bool
}

const oneWay = 10 * time.Millisecond

// simulate fails if the test leaves a goroutine or a port behind.
func simulate(t *testing.T, test func(t *testing.T, n *network)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() {
			time.Sleep(3 * time.Hour) // for the slowest keep-alive
			ports.Lock()
			defer ports.Unlock()
			require.NotContains(t, ports.open, portName{address: serverAddress})
		})
		test(t, &network{
			t: t, faults: faults{delay: oneWay}, random: rand.New(rand.NewPCG(1, 2)),
			sockets: map[netip.AddrPort]*simSocket{}, lastPort: 10000,
		})
	})
}

func (n *network) set(f faults) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = f
}

func (n *network) cut()  { n.set(faults{cut: true}) }
func (n *network) mend() { n.set(faults{delay: oneWay}) }

// open takes the address from any socket that has it, as a restart would.
func (n *network) open(address netip.AddrPort) *simSocket {
	n.mu.Lock()
	defer n.mu.Unlock()
	if address.Port() == 0 {
		n.lastPort++
		address = netip.AddrPortFrom(address.Addr(), n.lastPort)
	}
	s := &simSocket{network: n, address: address, waiter: socket.NewWaiter()}
	n.sockets[address] = s
	return s
}

func (n *network) listen() (l *Listener, stop func()) {
	l, err := n.options.listenOn(portName{address: serverAddress},
		func() (net.PacketConn, error) { return n.open(serverAddress), nil },
		func(_ netip.AddrPort, err error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.refusals = append(n.refusals, err)
		})
	require.NoError(n.t, err)
	stop = sync.OnceFunc(l.Close)
	n.t.Cleanup(stop)
	return l, stop
}

func (n *network) refused() []error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.refusals
}

func (n *network) endpoint(host netip.Addr) *quic.Transport {
	endpoint := &quic.Transport{Conn: n.open(netip.AddrPortFrom(host, 0))}
	n.t.Cleanup(func() { _ = endpoint.Close() })
	return endpoint
}

// link is Dialer.connect without the kernel's socket, and with no carrier yet.
func (n *network) link(ctx context.Context, host netip.Addr) (link, error) {
	endpoint := n.endpoint(host)
	l := link{local: addrPortOf(endpoint.Conn.LocalAddr()), remote: serverAddress, release: func() { _ = endpoint.Close() }}
	if err := l.connect(ctx, endpoint, clientTLS(nil, "")); err != nil {
		return l, Dialer{}.dialError(err, true)
	}
	return l, nil
}

func (n *network) dial(host netip.Addr) (Stream, error) {
	options := Options{KeepAlive: n.options.KeepAlive} // TLS is the listener's alone
	s, err := n.trunks.Dial(n.t.Context(), host, trunk.Request{
		Options: options.trunkOptions(), Attempt: transport.SoleAttempt, Dedicated: n.dedicated,
		Connect: func(ctx context.Context) (trunk.Carrier, error) {
			l, err := n.link(ctx, host)
			return newCarrier(l, options.KeepAlive), err
		},
	})
	if err == nil {
		n.t.Cleanup(s.Reset)
	}
	return Stream{s}, err
}

func (n *network) accept(l *Listener) Stream {
	s, err := l.Accept()
	require.NoError(n.t, err)
	n.t.Cleanup(s.Reset)
	return s
}

func (n *network) connect(l *Listener) (client, server Stream) {
	client, err := n.dial(clientHost)
	require.NoError(n.t, err)
	server = n.accept(l)
	time.Sleep(time.Second) // until both have the whole window
	return client, server
}

// sharedAndDedicated simulates a test on both kinds of trunk.
func sharedAndDedicated(t *testing.T, test func(t *testing.T, n *network)) {
	for name, dedicated := range map[string]bool{"shared": false, "dedicated": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n *network) {
				n.dedicated = dedicated
				test(t, n)
			})
		})
	}
}

func (n *network) pair() (client, server Stream) {
	l, _ := n.listen()
	return n.connect(l)
}

type simSocket struct {
	net.PacketConn // for the methods that quic-go does not call
	network        *network
	address        netip.AddrPort
	waiter         *socket.Waiter
	queue          []datagram // guarded by the network
}

type datagram struct {
	from    net.Addr
	payload []byte
}

func (s *simSocket) WriteTo(p []byte, to net.Addr) (int, error) {
	n := s.network
	n.mu.Lock()
	defer n.mu.Unlock()
	f, receiver := n.faults, n.sockets[addrPortOf(to)]
	if f.cut || n.sockets[s.address] != s || receiver == nil || f.mtu != 0 && len(p) > f.mtu || n.random.Float64() < f.loss {
		return len(p), nil
	}
	sent := datagram{s.LocalAddr(), bytes.Clone(p)}
	time.AfterFunc(f.delay+time.Duration(n.random.Int64N(int64(f.jitter)+1)), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		receiver.queue = append(receiver.queue, sent)
		receiver.waiter.Wake()
	})
	return len(p), nil
}

func (s *simSocket) ReadFrom(p []byte) (int, net.Addr, error) {
	for !s.waiter.Expired() {
		s.network.mu.Lock()
		if len(s.queue) > 0 {
			next := s.queue[0]
			s.queue = s.queue[1:]
			s.network.mu.Unlock()
			return copy(p, next.payload), next.from, nil
		}
		s.network.mu.Unlock()
		<-s.waiter.Woken()
	}
	return 0, nil, os.ErrDeadlineExceeded
}

func (s *simSocket) SetReadDeadline(t time.Time) error {
	s.waiter.Set(t)
	return nil
}

func (s *simSocket) LocalAddr() net.Addr    { return net.UDPAddrFromAddrPort(s.address) }
func (*simSocket) Close() error             { return nil }
func (*simSocket) SetReadBuffer(int) error  { return nil }
func (*simSocket) SetWriteBuffer(int) error { return nil }

// noise returns the same bytes for the same size.
func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(b)
	return b
}

func write(t *testing.T, s Stream, p []byte) {
	t.Helper()
	n, err := s.Write(p)
	require.NoError(t, err)
	require.Len(t, p, n)
}

func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

func readError(s Stream) error {
	_, err := s.Read(make([]byte, 1))
	return err
}

// orFull picks a count by whether the long tests were asked for.
func orFull(usual, full int) int {
	if os.Getenv("RCONN_FULL") == "1" {
		return full
	}
	return usual
}
