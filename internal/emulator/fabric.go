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

// A Fabric joins each device of its hosts to every other on the same kind of link.
type Fabric struct {
	mu      sync.Mutex
	devices map[gid]*device
	lids    table[*device] // by LID without its path bits
	links   map[[2]*device]*link
	closed  bool
}

// A gid is a port's address. On Ethernet it is its IP, mapped to IPv6 if need be.
type gid = [16]byte

// NewFabric returns a fabric with no hosts.
func NewFabric() *Fabric {
	return &Fabric{devices: map[gid]*device{}, lids: newTable[*device](firstLID>>pathBits, multicastLIDs>>pathBits), links: map[[2]*device]*link{}}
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
	f.mu.Lock()
	defer f.mu.Unlock()
	host := newHost(f)
	if err := host.addDevice(family, address, infiniBand); err != nil {
		return nil, err
	}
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
	for _, d := range f.devices {
		d.host.powerOff()
	}
	for _, l := range f.links {
		l.cmMessages = nil
		l.alarm.stop()
	}
	return nil
}
