package tcp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// A Host is one machine's TCP, as one process sees it.
type Host struct {
	network       *Network
	addresses     []netip.Addr // in the order in which they were added
	interfaces    map[netip.Addr]*netInterface
	dead, stopped bool
	resumed       sync.Cond

	sockets  map[*socket]struct{} // those that have not ended
	bindings map[uint16][]*binding
	lastPort uint16

	verdicts map[uint16]Verdict
	forwards map[uint16]netip.AddrPort
}

var _ transport.TCPStack = (*Host)(nil)

// AddHost adds a host that has no address yet.
func (n *Network) AddHost() *Host {
	h := &Host{
		network:    n,
		resumed:    sync.Cond{L: &n.mu},
		interfaces: map[netip.Addr]*netInterface{},
		sockets:    map[*socket]struct{}{},
		bindings:   map[uint16][]*binding{},
		lastPort:   firstEphemeral + ephemeralPorts/2, // far from the numbers that rdma_cm starts with
		verdicts:   map[uint16]Verdict{},
		forwards:   map[uint16]netip.AddrPort{},
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts = append(n.hosts, h)
	return h
}

// AddAddress gives the host an address. If another had it, new connections come here.
func (h *Host) AddAddress(address netip.Addr) {
	defer h.lock()()
	added := &netInterface{h, address}
	h.addresses = append(h.addresses, address)
	h.interfaces[address], h.network.interfaces[address] = added, added
}

func (h *Host) lock() (unlock func()) {
	h.network.mu.Lock()
	return h.network.mu.Unlock
}

// A Verdict is what a firewall does with a SYN.
type Verdict uint8

// The verdicts.
const (
	Allow Verdict = iota
	Reject
	Drop
)

// Filter sets the verdict on new connections to a port.
func (h *Host) Filter(port uint16, verdict Verdict) {
	defer h.lock()()
	h.verdicts[port] = verdict
}

// Forward sends later dials to a port on to another address, as destination NAT does. The
// zero address ends that.
func (h *Host) Forward(port uint16, to netip.AddrPort) {
	defer h.lock()()
	h.forwards[port] = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
}

// Kill ends the host's process, whose sockets the kernel then closes. It calls also in the
// same instant, so that the process cannot use TCP to react to what that does.
func (h *Host) Kill(also func()) {
	defer h.lock()()
	also()
	h.kill()
}

func (h *Host) kill() {
	h.dead = true
	h.resumed.Broadcast()
	for _, bindings := range h.bindings {
		for _, b := range slices.Clone(bindings) {
			if b.listener != nil {
				b.listener.close()
			}
		}
	}
	for s := range h.sockets {
		s.close()
	}
}

// noNames keeps a name from the system's resolver, which would open a real socket.
var noNames = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
	return nil, errors.New("an emulated host has no name server")
}}

func resolve(ctx context.Context, network, address string) (netip.AddrPort, error) {
	if err := transport.CheckNetwork(network); err != nil {
		return netip.AddrPort{}, err
	}
	found, err := transport.Resolve(ctx, noNames, network, address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return found[0], nil
}
