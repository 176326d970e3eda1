package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// A trunkKey is what dials must agree on to share a trunk.
type trunkKey struct {
	family            Family
	local             netip.Addr
	remote            netip.AddrPort
	namespace         string
	withTCP, rsockets bool
	keepAlive         transport.KeepAlive
	sizes             qpstream.Sizes
	path              cm.PathOptions
	owner             transport.ControlOwner
}

func keyOf(family Family, remote netip.AddrPort, o transport.DialOptions) trunkKey {
	return trunkKey{family, o.Local.AddrPort().Addr(), remote, netns.CurrentID(), o.WithTCP, o.Rsockets, o.KeepAlive, o.Sizes, o.Path, o.Control.Owner}
}

var (
	errNoAnswer = fmt.Errorf("%w: the listener is stopped, or its backlog is full", cm.ErrUnreachable)
	errUnproven = errors.New("the server on the RDMA port is a C program or an older release, or does not list tcp")
	// errUnshared never leaves this file.
	errUnshared = errors.New("the server's connections are not shared")
)

// A dial is one attempt. Its handshake may run on another goroutine, for several dials, but
// the one that began it waits for its end.
type dial struct {
	transport.Attempt
	transport.DialOptions
	host      *Host
	family    Family
	remote    netip.AddrPort
	tcp       transport.TCPStack
	dedicated bool
	onlyBare  bool
	spare     bool // its trunk is for later dials
	resuming  resumption
	sharing   rsocket.Sharing // the listener's, once it has replied

	begun            time.Time
	preparing, heard atomic.Bool
	lag              lagMeter

	// What a handshake can leave, that is of use to this dial alone.
	bare     *qpstream.Stream
	unshared trunk.Carrier
	plain    net.Conn
}

// wantsProof says that the dialler has TCP's trust. iWARP runs over that very port.
func (d *dial) wantsProof() bool { return d.WithTCP && d.family != IWARP }

// run gives a stream on a trunk, or a bare rsocket.
func (d *dial) run(ctx context.Context) (secure.Carrier, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, longestWait, errNoAnswer)
	defer cancel()
	ownPort := d.Local.AddrPort().Port() != 0
	d.dedicated = d.Dedicated || ownPort || d.onlyBare
	key, options := keyOf(d.family, d.remote, d.DialOptions), trunkOptions(d.Sizes, d.KeepAlive)
	options.FirstIdleLimit = transport.FirstIdleLimit(d.Control.Owner)
	for {
		d.lag.reset(time.Now()) // until its handshake runs, the meter counts as late
		d.Expecting(d.lag.excusesPeer)
		d.Waiting(errNoAnswer)
		s, err := d.host.trunks.Dial(ctx, key, trunk.Request{
			Options: options, Connect: d.connect, Attempt: d.Attempt, Alive: d.alive, Dedicated: d.dedicated, OwnPort: ownPort,
			Begun: d.Begun, ConnectSpare: d.connectSpare,
		})
		switch {
		case err == nil:
			return s, nil
		case d.bare != nil:
			return d.bare, nil
		case errors.Is(err, errUnshared):
			d.dedicated = true
			continue
		}
		return nil, d.withTCPResult(err)
	}
}

func trunkOptions(sizes qpstream.Sizes, keepAlive transport.KeepAlive) trunk.Options {
	return trunk.Options{Window: sizes.ReceiveBuffer, Mappings: sizes.Mappings(), KeepAlive: keepAlive.InForce()}
}

// withTCPResult has the control connection stand for the dial's own over TCP. Its server
// has accepted it, or has just refused it.
func (d *dial) withTCPResult(err error) error {
	if d.plain != nil {
		return &transport.TCPResult{Conn: d.plain, Why: err}
	}
	if failure, ok := errors.AsType[*control.DialError](err); ok {
		return &transport.TCPResult{Err: failure.Err, Why: err}
	}
	return err
}

// alive gives those who join the handshake as much time as its first dial has.
func (d *dial) alive() bool {
	return d.heard.Load() || d.lag.excusesPeer() || d.preparing.Load() && time.Since(d.begun) < transport.PrepareLimit
}

func (d *dial) Preparing() (done func()) {
	d.preparing.Store(true)
	stop := d.Attempt.Preparing()
	return func() {
		d.preparing.Store(false)
		stop()
	}
}

// connect makes a carrier, unless the server cannot have one.
func (d *dial) connect(ctx context.Context) (trunk.Carrier, error) {
	if carrier := d.unshared; carrier != nil {
		d.unshared = nil
		return carrier, nil
	}
	if err := d.heed(d.host.findings.of(d.remote)); err != nil {
		return nil, err
	}
	d.Expecting(d.lag.excusesPeer)
	stopMeter := sync.OnceFunc(d.lag.start())
	context.AfterFunc(ctx, stopMeter) // the request outlives its dials, and later lag excuses nobody
	s, peer, err := d.request(ctx)
	stopMeter()
	if err != nil {
		return nil, err
	}
	d.Waiting(errNoAnswer)
	found := findingOf(peer, d.family)
	if found == bare {
		s.Start(d.KeepAlive.Period())
		d.bare = s
		return nil, errUnshared
	}

	carrier := d.newCarrier(s, peer)
	if !d.dedicated && !d.mayShare(found) {
		d.unshared = carrier
		return nil, errUnshared
	}
	return carrier, nil
}

func (d *dial) connectSpare(ctx context.Context) (trunk.Carrier, error) {
	spare := &dial{Attempt: transport.SoleAttempt, DialOptions: d.DialOptions, host: d.host, family: d.family, remote: d.remote, tcp: d.tcp, spare: true}
	return spare.connect(ctx)
}

func findingOf(peer rsocket.Hello, family Family) finding {
	switch {
	case !peer.Extended():
		return bare
	case !peer.Extension.TCP && family != IWARP:
		return unproven
	case peer.Extension.Sharing == rsocket.ReusedPort:
		return balanced
	}
	return nothingFound
}

func (d *dial) mayShare(found finding) bool {
	return found != bare && found != balanced && (found != unproven || !d.wantsProof())
}

// heed acts on what an earlier handshake has found.
func (d *dial) heed(found finding) error {
	switch {
	case (found == elsewhere || found == restarting) && d.WithTCP:
		return fmt.Errorf("as found by an earlier dial: %w", control.ErrUnseen)
	case !d.dedicated && !d.mayShare(found):
		return errUnshared
	}
	return d.yieldToTCP(found)
}

// yieldToTCP lets a server that has no proof be used only if its TCP port refuses. Otherwise
// whoever holds the RDMA port alone would get the clients of a TCP service.
func (d *dial) yieldToTCP(found finding) error {
	if found != bare && found != unproven || !d.wantsProof() || d.Rsockets {
		return nil
	}
	d.Waiting(errUnproven)
	if !d.AfterTCP() {
		return errUnproven
	}
	return nil
}

// accept decides on a reply, before the handshake's last message.
func (d *dial) accept(peer rsocket.Hello) error {
	if d.resuming != (resumption{}) {
		return d.resuming.check(peer)
	}
	found := findingOf(peer, d.family)
	if d.sharing = peer.Extension.Sharing; !d.onlyBare {
		d.host.findings.note(d.remote, found)
	}
	if d.spare && !d.mayShare(found) {
		return errUnshared
	}
	if err := d.yieldToTCP(found); err != nil {
		return err
	}
	d.Heard()
	if d.heard.Store(true); found == bare {
		return d.Claim() // a trunk's streams are claimed one by one
	}
	return nil
}

func (d *dial) newCarrier(s *qpstream.Stream, peer rsocket.Hello) *resume.Carrier {
	if !peer.Extension.TCP {
		return resume.NewCarrier(s.StartRaw(d.KeepAlive.Period(), false), nil, nil)
	}
	if !d.WithTCP {
		return resume.NewCarrier(s.StartRaw(d.KeepAlive.Period(), false), nil, func(c *resume.Carrier) trunk.Gate { return d.newProver(c) })
	}
	r := &redialler{host: d.host, options: d.DialOptions, port: d.remote.Port(), namespace: netns.Current()}
	r.others = otherAddresses{host: r.host, namespace: r.namespace, family: d.family}
	if d.Local != nil {
		r.options.Local = &net.TCPAddr{IP: d.Local.IP, Zone: d.Local.Zone} // its port may still be taken
	}
	options := failover(d.Options, d.remote)
	options.Dialler = &resume.Dialler{Sources: r.sources, Connect: r.connect, Redial: r.redial}
	r.carrier = resume.NewCarrier(s.StartRaw(d.KeepAlive.Period(), true), options, func(c *resume.Carrier) trunk.Gate {
		r.prover = d.newProver(c)
		return r.prover
	})
	context.AfterFunc(r.carrier.Context(), r.namespace.Close)
	return r.carrier
}

func (d *dial) newProver(carrier *resume.Carrier) *control.Prover {
	// From the queue pair's address, which is the only one that the listener lets it name.
	local := netip.AddrPortFrom(carrier.Info().Local.Addr(), d.Local.AddrPort().Port())
	tcp, remote, settings, userControl := d.tcp, d.remote.String(), d.Options, d.Control
	options := control.ProverOptions{
		Dial: func(ctx context.Context, bound func(uint16) error) (net.Conn, error) {
			from := net.TCPAddrFromAddrPort(local)
			local = netip.AddrPortFrom(local.Addr(), 0) // only the first need have the user's port
			return tcp.Dial(ctx, settings.Network, remote, transport.TCPDialOptions{Local: from, KeepAlive: settings.KeepAlive, Control: userControl, Bound: bound})
		},
		Claim:  d.Claim,
		Proven: func(conn net.Conn) { carrier.SetControl(newControlSocket(conn, tcp, settings)) },
	}
	if d.WithTCP && !d.spare {
		options.Plain = d.keepPlain
	}
	return control.NewProver(control.Ends{Dialler: carrier.Info().Local, Listener: carrier.Info().Remote}, options)
}

func (d *dial) keepPlain(conn net.Conn, why error) {
	switch d.plain = conn; {
	case !errors.Is(why, control.ErrUnseen), d.sharing == rsocket.ReusedPort:
	case d.sharing == rsocket.SharedSocket:
		d.host.findings.note(d.remote, restarting)
	default:
		d.host.findings.note(d.remote, elsewhere)
	}
}
