package integration

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A lab has TCP beside its fast transport, and lets a test look beneath the library. As a
// network, it has the default settings.
type lab struct {
	network
	// with gives other settings, under which connections are to be on the transport.
	with func(rconn.Config, rconn.Transport) network
	// queuePairs counts those of both ends.
	queuePairs func() int
	// dropTCP has a firewall drop what comes to a TCP port of the listening host.
	dropTCP func(port uint16)
	// listeningHost is for a server that is made of packages cm and verbs.
	listeningHost verbs.Host
	// aWhile is how long to watch for something that must not happen.
	aWhile time.Duration
}

func runOnLabs(t *testing.T, cases map[string]func(lab, *testing.T), newLab func(*testing.T) lab) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) { test(newLab(t), t) })
	}
}

func guestLab(t *testing.T) lab {
	needKernel(t)
	b := lab{
		with: func(config rconn.Config, transport rconn.Transport) network {
			return libraryNetwork(testbed.IPv4, transport, config).patient()
		},
		queuePairs: func() int { return strings.Count(run(t, "rdma resource show qp"), " pid ") },
		dropTCP: func(port uint16) {
			run(t, "tc qdisc add dev lo ingress")
			undoAtEnd(t, "tc qdisc delete dev lo ingress")
			run(t, fmt.Sprint("tc filter add dev lo ingress protocol ip u32 match ip protocol 6 0xff match ip dport ", port, " 0xffff action drop"))
		},
		aWhile: 500 * time.Millisecond,
	}
	b.network = b.with(rconn.Config{}, rconn.RDMA)
	return b
}

// An emulatedLab has the usual memlock limit on each host.
type emulatedLab struct {
	lab
	fabric         *rconntest.Fabric
	client, server *rconntest.Host
}

func newEmulatedLab(t *testing.T) emulatedLab {
	hosts := hostsWithTCP(t, rconn.Config{}, rconn.RDMA)
	return emulatedLab{fabric: hosts.fabric, client: hosts.client, server: hosts.server, lab: lab{
		network:       hosts.with(rconn.Config{}, rconn.RDMA),
		with:          hosts.with,
		queuePairs:    func() int { return queuePairsOn(hosts.client) + queuePairsOn(hosts.server) },
		dropTCP:       func(port uint16) { require.NoError(t, hosts.server.FilterTCP(port, rconntest.Drop)) },
		listeningHost: hosts.server.Verbs(),
		aWhile:        10 * time.Second,
	}}
}

// onEmulatedLab runs a test on a fake clock.
func onEmulatedLab(t *testing.T, test func(*testing.T, emulatedLab)) {
	synctest.Test(t, func(t *testing.T) { test(t, newEmulatedLab(t)) })
}

func runOnEmulatedLabs(t *testing.T, cases map[string]func(lab, *testing.T)) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			onEmulatedLab(t, func(t *testing.T, b emulatedLab) { test(b.lab, t) })
		})
	}
}

func (b emulatedLab) link() *rconntest.Link { return b.fabric.Link(b.client, b.server) }

func (b emulatedLab) addHost(t *testing.T, address netip.Addr) *rconntest.Host {
	host, err := b.fabric.AddHost(rconntest.MLX5, address)
	require.NoError(t, err)
	return host
}

// with sets a host's options at each call, so calls with different ones must not begin at once.
func (b twoHosts) with(config rconn.Config, transport rconn.Transport) network {
	n := b.network
	n.transport = transport
	n.listen = func(ctx context.Context, network, address string) (net.Listener, error) {
		b.server.SetConfig(config)
		return b.listen(ctx, network, address)
	}
	n.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		b.client.SetConfig(config)
		return b.dial(ctx, network, address)
	}
	return n
}

func (b lab) plainTCP() network  { return b.with(only(rconn.TCP), rconn.TCP) }
func (b lab) rdmaAlone() network { return b.with(only(rconn.RDMA), rconn.RDMA) }

func (b lab) requireNoMoreAccepted(t *testing.T, l net.Listener) {
	t.Helper()
	setAcceptDeadline(t, l, b.aWhile)
	require.ErrorIs(t, failureOf(l.Accept()), os.ErrDeadlineExceeded)
}

func addressOf(address net.Addr) netip.AddrPort { return netip.MustParseAddrPort(address.String()) }
