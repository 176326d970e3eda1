// Package rconntest runs code that uses rconn, listener or verbs on emulated
// RDMA adapters, inside one process. It needs no device, privilege or socket.
//
// Only the kernel, the adapters and, on request, TCP are emulated. The library's own
// connection manager, streams and back ends run unchanged above them: they write the rings
// and doorbells that they would write on a card, and the emulated adapter reads
// those. It enforces keys, protection domains, bounds, queue depths and the
// memlock limit. It says nothing about the speed of a card.
package rconntest

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// An Adapter is a family of devices, by the name of its back end.
type Adapter string

// The adapters that can be emulated.
const (
	// MLX4 is a Mellanox ConnectX-3.
	MLX4 Adapter = "mlx4"
	// MLX5 is a Mellanox ConnectX-5.
	MLX5 Adapter = "mlx5"
	// MTHCA is a Mellanox InfiniHost III in its mem-free mode, also called Arbel.
	// It is always on InfiniBand.
	MTHCA Adapter = "mthca"
	// MTHCATavor is the first InfiniHost, which the same back end drives otherwise.
	MTHCATavor Adapter = "mthca-tavor"
	// QLNXR is a QLogic FastLinQ, which Linux drives as qedr.
	QLNXR Adapter = "qlnxr"
	// QLNXRIWARP is the same adapter in its iWARP mode. Its host reaches only others
	// like it, and its connections have the transport rconn.IWARP.
	QLNXRIWARP Adapter = "qlnxr-iwarp"
)

// families has the emulated adapters. A back end works without one.
var families = map[Adapter]func() emulator.Family{
	MLX4:       mlx4.New,
	MLX5:       mlx5.New,
	MTHCA:      mthca.NewArbel,
	MTHCATavor: mthca.NewTavor,
	QLNXR:      qlnxr.New,
	QLNXRIWARP: qlnxr.Config{IWARP: true}.New,
}

func (a Adapter) newFamily() (emulator.Family, error) {
	if families[a] == nil {
		return nil, fmt.Errorf("rconntest: unknown adapter %q; the known ones are %v", a, slices.Sorted(maps.Keys(families)))
	}
	return families[a](), nil
}

// A Fabric is a RoCE network and an InfiniBand subnet. A host is on one of the two,
// and can reach every other there. It and its hosts are safe for concurrent use.
type Fabric struct {
	emulated *emulator.Fabric
	tcp      *tcp.Network // nil unless it was asked for

	mu    sync.Mutex
	hosts []*Host
}

// NewFabric returns a fabric with no hosts and no TCP. It must be closed.
func NewFabric() *Fabric {
	return &Fabric{emulated: emulator.NewFabric()}
}

// NewFabricWithTCP is NewFabric for hosts that have an emulated TCP too, by which each
// reaches every other. They dial and listen as real ones do by default, fallback included.
func NewFabricWithTCP() *Fabric {
	return &Fabric{emulated: emulator.NewFabric(), tcp: tcp.NewNetwork()}
}

// AddHost adds a host with one adapter and one address, such as 192.0.2.1 or
// 2001:db8::1. The address means nothing outside the fabric. That of a host
// that was killed can be used again. The host is on RoCE if its adapter can be.
func (f *Fabric) AddHost(adapter Adapter, address netip.Addr) (*Host, error) {
	return f.addHost(adapter, address, f.emulated.AddHost)
}

// AddInfiniBandHost is AddHost for a host on InfiniBand, whose address is that of
// its IPoIB interface. QLNXR cannot be one.
func (f *Fabric) AddInfiniBandHost(adapter Adapter, address netip.Addr) (*Host, error) {
	return f.addHost(adapter, address, f.emulated.AddInfiniBandHost)
}

func (f *Fabric) addHost(adapter Adapter, address netip.Addr, attach func(emulator.Family, netip.Addr) (*emulator.Host, error)) (*Host, error) {
	family, err := adapter.newFamily()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	kernel, err := attach(family, address)
	if err != nil {
		return nil, fmt.Errorf("rconntest: %w", err)
	}
	host := &Host{
		fabric: f, address: address.Unmap(), kernel: kernel,
		library: &rdma.Host{Verbs: verbs.Host(uverbs.NewHost(kernel))}, listenersLock: make(chan struct{}, 1),
	}
	if host.transport = rconn.RDMA; family.Model().IWARP {
		host.transport = rconn.IWARP
	}
	if f.tcp != nil {
		host.tcp = f.tcp.AddHost()
		kernel.TCP = host.tcp
	}
	host.SetConfig(rconn.Config{})
	host.addAddress(address)
	f.hosts = append(f.hosts, host)
	return host, nil
}

// Close kills every host, closes its listeners, and waits until its connections
// have let go of their queues and memory. Those that are still open then give
// errors. What was opened through a host's Verbs is the caller's to close.
func (f *Fabric) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.emulated.Close(); err != nil {
		return fmt.Errorf("rconntest: %w", err)
	}
	if f.tcp != nil {
		f.tcp.Close()
	}
	for _, host := range f.hosts {
		host.shutDown()
	}
	f.hosts = nil
	return nil
}
