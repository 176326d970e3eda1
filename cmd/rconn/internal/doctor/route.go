package doctor

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
)

// A Route is the way to a peer, as far as it is known.
type Route struct {
	Source    netip.Addr `json:"source,omitzero"`
	Interface string     `json:"interface,omitempty"`
	MTU       int        `json:"mtu,omitempty"`
	// PeerMTU is the MTU that the peer's TCP implies, if that is less than ours.
	PeerMTU int    `json:"peer_mtu,omitempty"`
	Device  string `json:"device,omitempty"`

	iwarp, roce bool
}

// findRoute fails if no RDMA device leads to the peer, and still fills in the rest.
func findRoute(ctx context.Context, host Host, peer netip.AddrPort, timeout time.Duration) (route Route, err error) {
	route.setSource(SourceFor(peer))
	if ip := peer.Addr(); ip.IsLoopback() || ip.IsUnspecified() {
		return route, cm.ErrLoopback
	}
	manager, err := cm.Open(rdma.HostOf(ctx).Verbs)
	if err != nil {
		return route, err
	}
	defer manager.Close()

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resolved, err := manager.Resolve(ctx, netip.AddrPort{}, peer, cm.PathOptions{})
	if err != nil {
		return route, err
	}
	defer resolved.Close()
	device, err := resolved.Device()
	if err != nil {
		return route, err
	}
	route.setSource(resolved.LocalAddr().Addr())
	route.Device, route.iwarp = device.Info().Name, device.Info().IWARP
	for _, known := range host.Devices {
		if known.Name == route.Device && len(known.Ports) > 0 {
			route.roce = !known.IWARP && known.Ports[0].Link == ethernet
		}
	}
	return route, nil
}

// SourceFor asks the routing table, and returns the zero value if there is no route.
// To connect a UDP socket sends nothing.
func SourceFor(peer netip.AddrPort) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// setSource takes the interface that has the address for the one that sends.
func (r *Route) setSource(source netip.Addr) {
	r.Source = source.Unmap()
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		addresses, _ := candidate.Addrs()
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.Equal(source.AsSlice()) {
				r.Interface, r.MTU = candidate.Name, candidate.MTU
				return
			}
		}
	}
}
