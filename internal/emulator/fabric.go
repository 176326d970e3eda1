// Package emulator stands in for the Linux RDMA subsystem, the adapters and the
// network between them, beneath the unchanged cm, verbs and back ends.
//
// A Host is a uverbs.Kernel. What is common to all adapters is here: commands,
// keys, queue pair states, the transport and rdma_cm. A Family adds the layouts.
//
// One lock guards a whole Fabric, and it has no goroutine. Work is done by
// whoever rings a doorbell or, if it has to wait, by a timer.
package emulator

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
)

// ErrClosed says that a Fabric has been closed.
var ErrClosed = errors.New("the fabric is closed")

// A Fabric joins each of its hosts to every other on the same kind of link.
type Fabric struct {
	mu     sync.Mutex
	hosts  map[gid]*Host
	lids   table[*Host] // by LID without its path bits
	links  map[[2]*Host]*link
	closed bool
}

// A gid is a port's address. On Ethernet it is the host's IP, mapped to IPv6 if need be.
type gid = [16]byte

// NewFabric returns a fabric with no hosts.
func NewFabric() *Fabric {
	return &Fabric{hosts: map[gid]*Host{}, lids: newTable[*Host](firstLID>>pathBits, multicastLIDs>>pathBits), links: map[[2]*Host]*link{}}
}

// AddHost adds a host with one adapter, whose one port has the address. That is a
// RoCE port if the adapter can have one. The address of a host that was killed can
// be given to a new one.
func (f *Fabric) AddHost(family Family, address netip.Addr) (*Host, error) {
	return f.addHost(family, address, family.Model().Links == InfiniBandOnly)
}

// AddInfiniBandHost is AddHost for a port on InfiniBand, where the address is IPoIB's.
func (f *Fabric) AddInfiniBandHost(family Family, address netip.Addr) (*Host, error) {
	if model := family.Model(); model.Links == EthernetOnly {
		return nil, fmt.Errorf("%s is an Ethernet adapter, and cannot be on InfiniBand", model.Name)
	}
	return f.addHost(family, address, true)
}

func (f *Fabric) addHost(family Family, address netip.Addr, infiniBand bool) (*Host, error) {
	address = address.Unmap()
	if !address.IsGlobalUnicast() || address.Zone() != "" {
		return nil, fmt.Errorf("a host cannot have the address %v: it takes a unicast one "+
			"that is neither loopback nor link-local, such as 192.0.2.1", address)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, ErrClosed
	}
	if other := f.hosts[address.As16()]; other != nil && !other.dead {
		return nil, fmt.Errorf("another host has the address %v", address)
	}
	host := newHost(f, family, address)
	if infiniBand {
		if err := host.joinSubnet(); err != nil {
			return nil, err
		}
	}
	f.hosts[address.As16()] = host
	return host, nil
}

// Close kills every host, and stops every timer.
func (f *Fabric) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return ErrClosed
	}
	f.closed = true
	for _, host := range f.hosts {
		host.kill()
	}
	for _, l := range f.links {
		l.cmMessages = nil
		l.alarm.stop()
	}
	return nil
}
