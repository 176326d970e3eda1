package rconn

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transports"
)

// A Transport is a way to carry a connection.
type Transport string

// The transports.
const (
	// RDMA is the rsocket protocol on RoCE or InfiniBand. All connections to one listener
	// share a reliable queue pair, unless that is a C program.
	RDMA Transport = "rdma"
	// IWARP is the same on an iWARP device. Its connections are TCP's underneath, so
	// a listener cannot take both it and TCP, and it is used only if it is listed.
	IWARP Transport = "iwarp"
	// SHM is shared memory, between processes of one user on one Linux host.
	// It is used only if both ends list it.
	SHM Transport = "shm"
	// QUIC shares one QUIC connection to each listener, on the UDP port of the same number.
	QUIC Transport = "quic"
	// TCP is package net's own.
	TCP Transport = "tcp"
)

var knownTransports, defaultTransports = namesInTable()

func namesInTable() (known, byDefault []Transport) {
	for _, t := range transports.All {
		properties := t.Properties()
		known = append(known, Transport(properties.Name))
		if properties.Default {
			byDefault = append(byDefault, Transport(properties.Name))
		}
	}
	return known, byDefault
}

func (t Transport) String() string { return string(t) }

// TransportOf says what carries a connection at present: one that began on RDMA is on TCP
// while its trunk has failed over. It sees through *tls.Conn, and any other wrapper that has
// a NetConn method or passes LocalAddr on. For a connection that is neither this library's
// nor a *net.TCPConn, it returns "".
func TransportOf(conn net.Conn) Transport { return Transport(netconn.TransportOf(conn)) }

// transportsVariable names the environment variable that stands in for Config.Transports.
const transportsVariable = "RCONN_TRANSPORTS"

// Config is what dialling and listening have in common. The zero value works.
type Config struct {
	// Transports lists what may be used, the preferred one first. If it is empty,
	// the environment variable RCONN_TRANSPORTS gives the list, such as "rdma,tcp",
	// which is also the default. RDMA alone means no fallback. Case does not matter,
	// and spaces or semicolons may stand for the commas.
	Transports []Transport
	// KeepAlive is the time between probes of a connection, by which a peer that
	// has vanished is noticed. Zero means 15 s, and a negative value no probes.
	KeepAlive time.Duration
	// KeepAliveConfig is as in package net: if its Enable is set, it replaces KeepAlive.
	// TCP has all of it, and so has a trunk that can move to TCP, which gives up an idle peer
	// after about Idle + Count × Interval. Other queue pairs, and QUIC, take only Idle,
	// as the time between their probes.
	KeepAliveConfig net.KeepAliveConfig
	// Control is as in net.ListenConfig: it is called with a listener's TCP socket, before that
	// is bound. In a Dialer it stands for Dialer.Control, if that is nil.
	Control func(network, address string, c syscall.RawConn) error

	// The options from here to AckTimeout are for a *Conn, and TCP and QUIC ignore
	// them. Zero gives the default, and the two ends need not agree. One that is
	// beyond a device's limit is an error, on which nothing falls back.

	// SendDepth and ReceiveDepth are how many requests the queue pair's queues hold:
	// 16 to 32,767, and 31 by default. The peer can send ReceiveDepth less 8
	// messages ahead.
	SendDepth, ReceiveDepth int
	// InlineSize is the largest write that goes inside its request: 16 bytes or
	// more. By default it is 192, or as much as the device takes. SHM ignores it.
	InlineSize int
	// SendBuffer and ReceiveBuffer fix the registered memory of each direction, from
	// 4 KiB to 512 MiB. SendBuffer is rounded up to a power of two. By default a
	// direction starts small, grows while it streams, and shrinks again.
	SendBuffer, ReceiveBuffer int
	// PeerMappings is how many buffers the peer can have mapped at once: up to 128,
	// and 8 by default. See Conn.Map.
	PeerMappings int
	// TypeOfService is the IP header's byte of that name (DSCP × 4), or the QoS
	// class on InfiniBand. The dialler's holds in both directions, unless a
	// listener on RoCE or iWARP has its own.
	TypeOfService uint8
	// AckTimeout is how long a packet waits for its acknowledgement before it is sent
	// again; the seventh wait in a row ends the connection. It is rounded up to
	// 4.096 µs × 2ⁿ, and is at most 2.147 s. By default the kernel chooses. Only
	// RoCE and InfiniBand have it. On RoCE the dialler's holds in both directions,
	// unless the listener has its own.
	AckTimeout time.Duration

	// Rsockets also allows peers that cannot prove the TCP port: C programs on librdmacm's
	// rsockets, and older releases. The environment variable RCONN_RSOCKETS=1 sets it too.
	// Without it, a listener that takes TCP refuses them over RDMA, and a dialler that lists
	// TCP uses such a server only if its TCP port refuses. With it, the firewall does not
	// apply to them, and any local user can hold the RDMA port of a TCP service.
	Rsockets bool
	// RsocketsFork is for C programs under librspreload in its fork mode, RDMAV_FORK_SAFE=1,
	// where the server greets each client over TCP before that dials RDMA. A listener then
	// sends four zero bytes to whoever comes to its TCP port, and a dial waits for them.
	// RDMA must be the only transport, and no firewall applies to it. The environment
	// variable RCONN_RSOCKETS_FORK=1 sets it too.
	RsocketsFork bool
	// Dedicated gives each connection that is dialled a trunk of its own. By default all that
	// one process has to one listener share one, which is much cheaper to open and to
	// keep. A listener serves both kinds, and ignores this.
	Dedicated bool

	// TLS, if set, protects every transport, and both ends must set it. It is applied
	// as by crypto/tls, with TLS 1.3 and no resumption, and a dial that fails either
	// end's checks tries no further transport. If it is nil, only QUIC is encrypted,
	// and with plain TCP's trust: the listener makes a key in memory, and the dialler
	// takes any.
	TLS *tls.Config
	// Logger is told of fallbacks, moves and failed handshakes. A cause that repeats is logged
	// once a minute, with its count. If Logger is nil, the environment variable RCONN_LOG=info
	// sends the same to standard error. The library writes nowhere else.
	Logger *slog.Logger
}

// EffectiveTransports returns the list that the configuration comes to, or an
// error for a name that is not known.
func (c Config) EffectiveTransports() ([]Transport, error) {
	if len(c.Transports) > 0 {
		return normalize("Transports", c.Transports)
	}
	list, err := parseTransports(transportsVariable, os.Getenv(transportsVariable))
	if list == nil && err == nil {
		list = slices.Clone(defaultTransports)
	}
	return list, err
}

// An env file, unlike a shell, leaves quotes in the value.
const quotesAndSpace = "\"' \t\r\n"

func isSeparator(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;:+|/"'[]`, r) }

func normalize(source string, entries []Transport) (list []Transport, err error) {
	for _, entry := range entries {
		for name := range strings.FieldsFuncSeq(string(entry), isSeparator) {
			transport := Transport(strings.ToLower(name))
			if !slices.Contains(knownTransports, transport) {
				return nil, fmt.Errorf("%s: unknown transport %q; the known ones are %v", source, name, knownTransports)
			}
			if !slices.Contains(list, transport) {
				list = append(list, transport)
			}
		}
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("%s: %q names no transport; the known ones are %v", source, entries, knownTransports)
	}
	return list, nil
}
