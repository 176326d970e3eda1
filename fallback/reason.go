// Package fallback carries connections where RDMA cannot, and says why it had to.
//
// Packages rconn and listener use it by themselves. Programs come here for the
// reasons:
//
//	if reason := fallback.ReasonOf(conn); reason != nil {
//		log.Printf("not on RDMA: %v; %s", reason, reason.Cause.Advice())
//	}
package fallback

import (
	"errors"
	"log/slog"
	"syscall"
)

// A Reason says why a connection or listener does not use its first choice of
// transport. Where RDMA is allowed no fallback, it is the error of the dial or listen.
type Reason struct {
	Cause Cause
	// Err has the details, and may be nil.
	Err error
	// Next is why the next choice was not used either, or nil.
	Next *Reason
}

// Error has the text of each reason in the chain.
func (r *Reason) Error() string {
	text := r.Cause.meaning()
	if r.Err != nil {
		text += " (" + r.Err.Error() + ")"
	}
	if r.Next != nil {
		text += "; " + r.Next.Error()
	}
	return text
}

// Unwrap returns Err.
func (r *Reason) Unwrap() error { return r.Err }

// Timeout reports whether the peer failed to answer in time.
func (r *Reason) Timeout() bool {
	return r.Cause == PeerSilent || (r.Cause == NoSHM || r.Cause == NoTCP) && errors.Is(r.Err, syscall.ETIMEDOUT)
}

// LogValue gives a logger the cause, the text and the advice.
func (r *Reason) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("cause", string(r.Cause)), slog.String("text", r.Error()), slog.String("advice", r.Cause.Advice()))
}

// A Cause is a kind of Reason. Its value is a stable name, fit for a metric's label.
type Cause string

// The causes. Later releases may add more.
const (
	Unsupported    Cause = "unsupported"
	NoDevice       Cause = "no-device"
	NoBackend      Cause = "no-backend"
	NoLibibverbs   Cause = "no-libibverbs"
	NoProvider     Cause = "no-provider"
	ProviderFailed Cause = "provider-failed"
	SelfTest       Cause = "self-test"
	NoAccess       Cause = "no-access"
	Memlock        Cause = "memlock"
	LowPort        Cause = "low-port"
	RDMAPortTaken  Cause = "rdma-port-taken"
	ReusePort      Cause = "reuse-port"
	NoRoute        Cause = "no-route"
	Loopback       Cause = "loopback"
	PeerRefused    Cause = "peer-refused"
	PeerSilent     Cause = "peer-silent"
	PeerMemlock    Cause = "peer-memlock"
	PeerProtocol   Cause = "peer-protocol"
	PeerUnproven   Cause = "peer-unproven"
	TCPElsewhere   Cause = "tcp-elsewhere"
	PathFailed     Cause = "path-failed"
	PathMTU        Cause = "path-mtu"
	PeerChoseTCP   Cause = "peer-chose-tcp"
	PeerChoseQUIC  Cause = "peer-chose-quic"
	NoQUIC         Cause = "no-quic"
	QUICPortTaken  Cause = "quic-port-taken"
	NoSHM          Cause = "no-shm"
	SHMNameTaken   Cause = "shm-name-taken"
	NoTCP          Cause = "no-tcp"
	Failed         Cause = "failed"
)

const raiseMemlock = "raise it with `ulimit -l`, systemd's LimitMEMLOCK= or Docker's --ulimit memlock="

var explanations = map[Cause]struct{ meaning, advice string }{
	Unsupported: {
		"this platform has no RDMA",
		"run on Linux, on amd64 or arm64",
	},
	NoDevice: {
		"this host has no RDMA device",
		"load the adapter's driver, or make a software device: `rdma link add rxe0 type rxe netdev eth0`",
	},
	NoBackend: {
		"this library cannot drive the RDMA device",
		"to use the vendor's provider, add `import _ \"github.com/rdmaconn/rdmaconn/ibverbs\"` to the program",
	},
	NoLibibverbs: {
		"the RDMA device needs libibverbs, from rdma-core 28 or later",
		"install the packages libibverbs1 and ibverbs-providers (Debian, Ubuntu), or libibverbs (Fedora, RHEL)",
	},
	NoProvider: {
		"the RDMA device needs its vendor's provider",
		"install or upgrade the package ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL), and restart the program",
	},
	ProviderFailed: {
		"the vendor's provider does not work with the RDMA device",
		"try it with ibv_devinfo, read dmesg, and see that the provider is of the same release as the kernel's driver",
	},
	SelfTest: {
		"the RDMA device did not pass its loopback test",
		"try it with ibv_rc_pingpong; if that works, report the adapter and this text to the rdmaconn project",
	},
	NoAccess: {
		"the RDMA device files cannot be used",
		"load the modules ib_uverbs and rdma_ucm, and let this process read and write /dev/infiniband/*",
	},
	Memlock: {
		"this process has reached its limit on locked memory",
		raiseMemlock,
	},
	LowPort: {
		"RDMA ports below 1024 need a privilege that this process lacks",
		"use a higher port, or keep CAP_NET_BIND_SERVICE, as with systemd's AmbientCapabilities=; ip_unprivileged_port_start does not apply",
	},
	RDMAPortTaken: {
		"RDMA must wait for its port",
		"another listener holds it until it closes, as in a restart or with SO_REUSEPORT; find the holder with `rdma resource show cm_id`",
	},
	ReusePort: {
		"a listener with SO_REUSEPORT takes no shm or QUIC, whose dials the kernel could not balance",
		"give each process a port of its own; for restarts, use Listener.File and listener.From",
	},
	NoRoute: {
		"no RDMA device serves that address",
		"use an address of an interface that `rdma link` shows, and check the route to it",
	},
	Loopback: {
		"loopback addresses have no RDMA",
		"use the address of the RDMA device's interface, even within one host",
	},
	PeerRefused: {
		"the peer does not take RDMA connections on that port",
		"make the server listen with listener.Listen, and see what reason it gives",
	},
	PeerSilent: {
		"the peer did not answer over RDMA",
		"check that it has an RDMA device, and that the network passes UDP port 4791",
	},
	PeerMemlock: {
		"the peer has reached its limit on locked memory",
		"on the peer, " + raiseMemlock,
	},
	PeerProtocol: {
		"the peer does not speak the rsocket protocol",
		"check that the port is that of an rdmaconn or rsockets server",
	},
	PeerUnproven: {
		"the peer cannot prove the TCP port",
		"upgrade it and let it list tcp; or, for a C program, set Config.Rsockets or RCONN_RSOCKETS=1",
	},
	TCPElsewhere: {
		"TCP and RDMA do not reach the same listener",
		"dial the server itself, past any load balancer, NAT or SO_REUSEPORT",
	},
	PathFailed: {
		"RDMA has stopped working on the way to the peer",
		"the connection goes back by itself; if this is frequent, look for loss, pause storms and device resets",
	},
	PathMTU: {
		"RDMA's large packets are lost on the way to the peer",
		"give both hosts, and the switches between them, the same MTU",
	},
	PeerChoseTCP: {
		"the peer dialled TCP",
		"make the client dial with rconn.DialContext, and see what reason it gives",
	},
	PeerChoseQUIC: {
		"the peer dialled QUIC",
		"put rdma first in the client's transports, and see what reason it gives",
	},
	NoQUIC: {
		"the peer could not be reached over QUIC",
		"add quic to the server's transports, and let UDP through to its port",
	},
	QUICPortTaken: {
		"QUIC must wait for its port",
		"an earlier server holds it until its last connection has ended; find the holder with `ss -ulp`",
	},
	NoSHM: {
		"shared memory could not be used",
		"add shm to the server's transports, and run both ends on Linux, as one user, in one network namespace",
	},
	SHMNameTaken: {
		"the name of the listener's shm socket is taken",
		"find its holder with `ss -xlp`, or listen on another port",
	},
	NoTCP: {
		"the peer could not be reached over TCP",
		"add tcp to the server's transports, and let TCP through to its port",
	},
	Failed: {
		"setting up RDMA failed",
		"see the kernel's log, and the state of the port in `rdma link`",
	},
}

func (c Cause) meaning() string {
	if explanation, ok := explanations[c]; ok {
		return explanation.meaning
	}
	return string(c)
}

// Advice says what to change in order to get the first choice.
func (c Cause) Advice() string { return explanations[c].advice }
