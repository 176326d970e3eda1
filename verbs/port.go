package verbs

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Port is the number of one of a device's ports, counted from 1.
type Port uint8

// PortInfo is the state of a port.
type PortInfo struct {
	// Active says whether the port can carry traffic.
	Active bool
	MTU    MTU
	// Ethernet is the link of RoCE and iWARP. The other is InfiniBand, where a
	// port has a LID once the subnet manager has given it one.
	Ethernet bool
	LID      uint16
	// GlobalOnly says that every Path must be Global: on Ethernet, and on some
	// virtual functions.
	GlobalOnly bool
}

// A portCache is what has been learnt of a port. Nothing is asked in advance, since
// an adapter in switchdev mode has a port for each virtual function.
type portCache struct {
	// link is good for Ethernet and GlobalOnly, which last as long as the device.
	link atomic.Pointer[PortInfo]
	// limitedIn is the version of the partitions in which the port had no full membership.
	limitedIn atomic.Uint64
}

// QueryPort returns the present state of a port.
func (d *Device) QueryPort(port Port) (PortInfo, error) {
	state, err := d.queryPort(port)
	ethernet := state.LinkLayer == uverbs.LinkEthernet
	info := PortInfo{
		Active: state.State == uverbs.PortActive, MTU: MTU(state.ActiveMTU),
		Ethernet: ethernet, LID: state.LID, GlobalOnly: ethernet || state.Flags&uverbs.PortNeedsGRH != 0,
	}
	if err == nil {
		d.ports[port-1].link.Store(&info)
	}
	return info, err
}

// link is QueryPort for the fields that never change. The port exists.
func (d *Device) link(port Port) (PortInfo, error) {
	if known := d.ports[port-1].link.Load(); known != nil {
		return *known, nil
	}
	return d.QueryPort(port)
}

func (d *Device) queryPort(port Port) (state uverbs.QueryPortResponse, err error) {
	err = d.users.during(func() error {
		if err := d.checkRange("the port", int(port), 1, d.limits.Ports); err != nil {
			return err
		}
		state, err = d.context().QueryPort(uint8(port))
		return err
	})
	return state, err
}

// GID is a port's global address. On RoCE it is an IPv6 or IPv4-mapped address.
type GID [16]byte

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// A GIDEntry is one of a port's addresses.
type GIDEntry struct {
	// Index is the SourceGIDIndex of a Path that starts at this address.
	Index uint8
	GID   GID
	// RoCEv2 says that packets from this address go in UDP, and can be routed.
	RoCEv2 bool
}

// GIDs returns the addresses that a port has now, in this network namespace.
func (d *Device) GIDs(port Port) (entries []GIDEntry, err error) {
	err = d.eachGID(port, func(entry GIDEntry) bool {
		entries = append(entries, entry)
		return true
	})
	return entries, err
}

// eachGID stops when more returns false. Each entry costs a file in sysfs, used or not.
func (d *Device) eachGID(port Port, more func(GIDEntry) bool) error {
	const reachable = 1 << 8 // a Path has one byte for the index
	return d.users.during(func() error {
		state, err := d.queryPort(port)
		if err != nil {
			return err
		}
		for index := range int(min(state.GIDTblLen, reachable)) {
			entry, err := d.context().QueryGID(uint8(port), index)
			if err != nil {
				return err
			}
			// InfiniBand fills unused entries with the subnet's prefix.
			unused := entry.GID == GID{} || state.LinkLayer != uverbs.LinkEthernet && [8]byte(entry.GID[8:]) == [8]byte{}
			if !unused && !more(GIDEntry{Index: uint8(index), GID: entry.GID, RoCEv2: entry.RoCEv2}) {
				break
			}
		}
		return nil
	})
}

// A Path leads from a local port to a peer's.
type Path struct {
	Port Port

	// Global says that packets carry the next five fields, as on RoCE they must.
	Global         bool
	DestGID        GID
	SourceGIDIndex uint8
	FlowLabel      uint32
	HopLimit       uint8
	TrafficClass   uint8

	// DestLID is the peer's PortInfo.LID, which a path on InfiniBand must have.
	DestLID        uint16
	ServiceLevel   uint8
	SourcePathBits uint8
	StaticRate     uint8

	// DestMAC is the next hop, and VLAN the tag if Tagged is set. Only an address
	// handle on mlx4's Ethernet needs them: elsewhere the kernel finds them.
	DestMAC [6]byte
	Tagged  bool
	VLAN    uint16
}

const maxServiceLevel, maxVLAN = 15, 1<<12 - 1

// checkOn finds what the kernel would refuse with a bare errno, or let through
// to packets that are never answered.
func (p Path) checkOn(port PortInfo) error {
	switch {
	case port.Ethernet && !p.Global:
		return fmt.Errorf("%w: a path on Ethernet must be Global", ErrInvalid)
	case port.GlobalOnly && !p.Global:
		return fmt.Errorf("%w: a path from port %d must be Global", ErrInvalid, p.Port)
	case !port.Ethernet && p.DestLID == 0:
		return fmt.Errorf("%w: a path on InfiniBand needs a DestLID", ErrInvalid)
	case p.ServiceLevel > maxServiceLevel:
		return fmt.Errorf("%w: ServiceLevel is %d; the range is 0 to %d", ErrInvalid, p.ServiceLevel, maxServiceLevel)
	case p.VLAN > maxVLAN:
		return fmt.Errorf("%w: VLAN is %d; the range is 0 to %d", ErrInvalid, p.VLAN, maxVLAN)
	}
	return nil
}

func pathOf(attr uverbs.AHAttr) Path {
	path := Path{
		Port: Port(attr.PortNum), DestLID: attr.DLID, ServiceLevel: attr.SL, SourcePathBits: attr.SrcPathBits, StaticRate: attr.StaticRate,
	}
	if attr.IsGlobal != 0 {
		path.Global, path.DestGID, path.SourceGIDIndex = true, attr.DGID, attr.SGIDIndex
		path.FlowLabel, path.HopLimit, path.TrafficClass = attr.FlowLabel, attr.HopLimit, attr.TrafficClass
	}
	return path
}

func (p Path) attr() uverbs.AHAttr {
	attr := uverbs.AHAttr{
		PortNum:      uint8(p.Port),
		DGID:         p.DestGID,
		SGIDIndex:    p.SourceGIDIndex,
		FlowLabel:    p.FlowLabel,
		HopLimit:     p.HopLimit,
		TrafficClass: p.TrafficClass,
		DLID:         p.DestLID,
		SL:           p.ServiceLevel,
		SrcPathBits:  p.SourcePathBits,
		StaticRate:   p.StaticRate,
	}
	if p.Global {
		attr.IsGlobal = 1
	}
	return attr
}
