package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A Peer is what was found on the way to a listener.
type Peer struct {
	Address netip.AddrPort `json:"address"`
	Route   Route          `json:"route"`
	Tries   []Try          `json:"tries"`
	// Message and Path are nil unless a connection was made over RoCE or InfiniBand.
	Message  *Message  `json:"large_message,omitempty"`
	Path     *Path     `json:"path,omitempty"`
	Problems []Problem `json:"-"` // each is a report of its own
}

// A Try is one dial, with one transport.
type Try struct {
	Transport rconn.Transport `json:"transport"`
	Duration  time.Duration   `json:"duration_ns"`
	Error     string          `json:"error,omitempty"`
}

// A peerCheck is the examination of one peer.
type peerCheck struct {
	Peer
	host    Host
	timeout time.Duration
	// unproven says that RDMA has connected with no proof of the TCP port.
	unproven bool
}

// Peer dials an address with each transport that could reach it. The
// listener sees connections that end without a byte. Each step gets the timeout.
func (Doctor) Peer(ctx context.Context, host Host, address netip.AddrPort, timeout time.Duration) Peer {
	v := peerCheck{Peer: Peer{Address: address, Tries: []Try{}}, host: host, timeout: timeout}
	var routeErr, rdmaErr error
	v.Route, routeErr = findRoute(ctx, host, address, timeout)

	// RDMA goes first, since a listener may take only one connection.
	if routeErr == nil {
		rdmaErr = v.tryRDMA(ctx)
	}
	if v.Route.Source == address.Addr() || address.Addr().IsLoopback() {
		_ = v.try(ctx, rconn.SHM, nil)
	}
	_ = v.try(ctx, rconn.QUIC, nil)
	tcpErr := v.try(ctx, rconn.TCP, func(conn net.Conn) { v.Route.PeerMTU = peerMTU(conn) })

	switch {
	case ctx.Err() != nil:
	case routeErr != nil:
		v.Problems = append(v.Problems, v.whyNoRoute(routeErr)...)
	case rdmaErr != nil:
		v.Problems = append(v.Problems, v.whyNotConnected(rdmaErr, tcpErr))
	default:
		if v.Path.keepsFailing() { // which can lose a message of any size
			v.Problems = append(v.Problems, v.pathFailed())
		} else {
			v.Problems = append(v.Problems, v.checkMTU()...)
		}
		v.Problems = append(v.Problems, v.checkSettings()...)
		v.Problems = append(v.Problems, v.checkProof(tcpErr)...)
	}
	return v.Peer
}

func (v *peerCheck) tryRDMA(ctx context.Context) error {
	if v.Route.iwarp {
		return v.try(ctx, rconn.IWARP, nil) // TCP carries it, and finds the MTU
	}
	var broke bool
	err := v.try(ctx, rconn.RDMA, func(conn net.Conn) {
		qp, proven := queuePairOf(conn)
		v.Message, v.Path, v.unproven = sendLargeMessage(ctx, qp, v.timeout), new(Path), !proven
		broke = v.Message.Lost > 0 || v.probePath(ctx, conn)
	})
	if broke {
		v.probeNewQueuePairs(ctx)
	}
	return err
}

// queuePairOf also reports whether the peer has proved its TCP port.
func queuePairOf(conn net.Conn) (_ *qpstream.Stream, proven bool) {
	switch s := netconn.Of(conn).Carrier().(type) {
	case *trunk.Stream:
		return s.Carrier().(*resume.Carrier).Stream(), s.Carrier().Info().Gate != nil
	default:
		return s.(*qpstream.Stream), false
	}
}

func (v *peerCheck) dial(ctx context.Context, transport rconn.Transport) (net.Conn, error) {
	// A trunk of its own makes this a whole handshake, which is hung up with the connection.
	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{transport}, Dedicated: true}, Timeout: v.timeout}
	return dialer.DialContext(ctx, "tcp", v.Address.String())
}

func (v *peerCheck) try(ctx context.Context, transport rconn.Transport, use func(net.Conn)) error {
	start := time.Now()
	conn, err := v.dial(ctx, transport)
	try := Try{Transport: transport, Duration: time.Since(start)}
	switch {
	case err == nil:
		if use != nil {
			use(conn)
		}
		v.hangUp(ctx, conn)
	case ctx.Err() != nil:
		return err
	case errors.Is(err, context.DeadlineExceeded):
		try.Error = fmt.Sprintf("no answer in %v", v.timeout)
	default:
		try.Error = withoutOperation(err).Error()
	}
	v.Tries = append(v.Tries, try)
	return err
}

// hangUp gives the goodbye a moment, so that our exit is no reset to the peer.
func (v *peerCheck) hangUp(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	type drainer interface {
		CloseWrite() error
		Drain(context.Context) error
	}
	if conn, ok := conn.(drainer); ok && conn.CloseWrite() == nil {
		ctx, cancel := context.WithTimeout(ctx, min(v.timeout, time.Second))
		defer cancel()
		_ = conn.Drain(ctx)
	}
}

func withoutOperation(err error) error {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Err
	}
	return err
}

func causeOf(err error) fallback.Cause {
	if reason, ok := errors.AsType[*fallback.Reason](err); ok {
		return reason.Cause
	}
	return ""
}

func isSilence(err error) bool {
	return causeOf(err) == fallback.PeerSilent || errors.Is(err, context.DeadlineExceeded)
}

func (v *peerCheck) whyNotConnected(err, tcpErr error) Problem {
	cause, silent := causeOf(err), isSilence(err)
	rejected, _ := errors.AsType[*cm.RejectedError](err)
	// The peer's doctor learns its route from our address, whatever the port.
	back := netip.AddrPortFrom(v.Route.Source, v.Address.Port()).String()

	switch {
	case cause == fallback.TCPElsewhere:
		return v.tcpElsewhere()
	case cause == fallback.NoTCP:
		return v.noTCP(withoutOperation(err))
	case silent && (tcpErr == nil || errors.Is(tcpErr, syscall.ECONNREFUSED)):
		return Problem{
			Cause: PeerNoRDMA, Text: "the peer's host answers over TCP, but not over RDMA",
			Cure: examinePeer("most likely it has no RDMA device on that address; if it has one, "+
				"let UDP port 4791 through both ways, and check that the server is not stopped", back),
		}
	case silent:
		return v.unreachable("the peer answers neither over RDMA nor over TCP")
	case cause == fallback.PeerMemlock:
		return Problem{Cause: PeerMemlock, Text: withoutOperation(err).Error(), Cure: raiseMemlock.onPeer()}
	case rejected != nil && rejected.Reason == cm.NoListener, v.Route.iwarp && errors.Is(tcpErr, syscall.ECONNREFUSED):
		if tcpErr == nil {
			return Problem{
				Cause: PeerNoListener, Text: "the peer has RDMA, but its server takes only TCP on that port",
				Cure: examinePeer("make the server listen with listener.Listen, or put `rconn proxy` before it; "+
					"if it does so already, something keeps it from RDMA", ""),
			}
		}
		return Problem{
			Cause: PeerNoListener, Text: "the peer has RDMA, but nobody listens on that port",
			Cure: startListener("check the port, and start the server; the shell's command starts one to test with", v.Address.String()),
		}
	case cause == fallback.PeerRefused || cause == fallback.PeerProtocol:
		return Problem{Cause: PeerRefused, Text: withoutOperation(err).Error(), Cure: examinePeer(cause.Advice(), "")}
	case cause == fallback.Memlock:
		return Problem{Cause: Memlock, Text: withoutOperation(err).Error(), Cure: raiseMemlock}
	}
	return failure(err)
}

func (v *peerCheck) unreachable(text string) Problem {
	return Problem{Cause: PeerUnreachable, Text: text, Cure: lookInto(
		"check the address, that the peer is up, and the firewalls between", "ping -c 3 "+quote(v.Address.Addr().String()))}
}

func (v *peerCheck) whyNoRoute(err error) []Problem {
	ip := v.Address.Addr()
	onRDMA := slices.ContainsFunc(v.host.Devices, func(d Device) bool { return slices.Contains(d.Interfaces, v.Route.Interface) })
	switch {
	case errors.Is(err, cm.ErrLoopback):
		return []Problem{{Cause: Loopback, Text: "loopback addresses have no RDMA", Cure: lookInto(
			"dial the address of an RDMA device's interface, even within one host; or use the transport shm", "ip -brief address")}}
	case !v.host.Usable():
		return nil // the host's own problems say why
	case !errors.Is(err, cm.ErrNoRoute) && !errors.Is(err, context.DeadlineExceeded):
		return []Problem{failure(err)}
	case v.Route.Interface == "":
		return []Problem{{Cause: NoRoute, Text: fmt.Sprintf("this host has no IP route to %v", ip), Cure: lookInto(
			"check the address, or add a route through an RDMA device's interface", "ip route get "+quote(ip.String()))}}
	case onRDMA:
		return []Problem{v.unreachable(fmt.Sprintf("the peer cannot be found through %s (%v)", v.Route.Interface, err))}
	}
	return []Problem{{
		Cause: NoRoute, Text: fmt.Sprintf("the route to %v leaves through %s, which has no RDMA device", ip, v.Route.Interface),
		Cure: addSoftRoCE("dial an address that the peer has on an RDMA device's network, or give this interface a Soft-RoCE device",
			v.host.unusedName(), v.Route.Interface),
	}}
}

func (h Host) unusedName() string {
	for i := 0; ; i++ {
		if name := fmt.Sprint("rxe", i); !slices.ContainsFunc(h.Devices, func(d Device) bool { return d.Name == name }) {
			return name
		}
	}
}
