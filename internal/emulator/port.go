package emulator

import (
	"cmp"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const mtu4096 = 5

// A port is where a device meets the fabric.
type port struct {
	gid        gid
	mtu        uint8 // the kernel's code
	globalOnly bool
	pkeys      []uint16
	// interfaceKey is the partition of the interface that has the device's address.
	interfaceKey uint16

	lid      uint16 // zero on Ethernet
	lostLIDs [1 << pathBits]bool
}

func ethernetPort(address netip.Addr, model Model) port {
	return port{
		gid: address.As16(), mtu: cmp.Or(model.MTU, mtu4096), globalOnly: true,
		pkeys: []uint16{defaultPKey}, interfaceKey: defaultPKey,
	}
}

func (p *port) infiniBand() bool { return p.lid != 0 }

func (p *port) mtuBytes() uint64 { return 128 << p.mtu }

// allows makes the kernel's checks of a path, which do not include where it leads.
func (p *port) allows(dest uverbs.QPDest) bool {
	if dest.IsGlobal == 0 {
		return dest.PortNum == onlyPort && !p.globalOnly
	}
	return dest.PortNum == onlyPort && dest.SGIDIndex == 0
}

// pathTo is what rdma_cm finds: on InfiniBand, a path record.
func (p *port) pathTo(other *port) (path uverbs.AHAttr, mtu uint32) {
	path.PortNum = onlyPort
	if p.globalOnly || other.globalOnly {
		path.IsGlobal, path.DGID, path.HopLimit = 1, other.gid, hopLimit
	}
	if p.infiniBand() {
		path.DLID, path.SL, path.StaticRate = other.lid, pathServiceLevel, pathRate
	}
	return path, uint32(min(p.mtu, other.mtu))
}

// linkAlong returns nil if a path leads to no device.
func (d *device) linkAlong(dest uverbs.QPDest) *link {
	if !d.port.infiniBand() {
		return d.linkTo(dest.DGID)
	}
	other := d.host.fabric.lids.entries[uint32(dest.DLID>>pathBits)]
	if other == nil || dest.IsGlobal != 0 && dest.DGID != other.port.gid || dest.IsGlobal == 0 && other.port.globalOnly {
		return nil
	}
	return d.host.fabric.link(d, other)
}

func (d Destination) dest() uverbs.QPDest {
	dest := uverbs.QPDest{DGID: d.GID, DLID: d.LID}
	if d.Global {
		dest.IsGlobal = 1
	}
	return dest
}

func (c *command) queryPort(r *uverbs.QueryPortRequest) (uverbs.QueryPortResponse, error) {
	if r.PortNum != onlyPort {
		return uverbs.QueryPortResponse{}, syscall.EINVAL
	}
	const fourLanes, singleDataRate = 2, 1
	p := &c.device.port
	response := uverbs.QueryPortResponse{
		State: uverbs.PortActive, ActiveMTU: p.mtu, ActiveWidth: fourLanes, ActiveSpeed: singleDataRate,
		GIDTblLen: 1, PkeyTblLen: uint16(len(p.pkeys)), LID: p.lid, LinkLayer: uverbs.LinkEthernet,
	}
	if p.infiniBand() {
		response.LinkLayer = uverbs.LinkInfiniBand
	}
	if p.globalOnly {
		response.Flags = uverbs.PortNeedsGRH
	}
	return response, nil
}

func (f *deviceFile) QueryGID(port uint8, index int) (uverbs.GIDEntry, error) {
	defer f.lock()()
	if err := f.usable(); err != nil {
		return uverbs.GIDEntry{}, err
	}
	if port != onlyPort || index != 0 {
		return uverbs.GIDEntry{}, syscall.EINVAL
	}
	return uverbs.GIDEntry{GID: f.device.port.gid, RoCEv2: !f.device.port.infiniBand()}, nil
}

func (f *deviceFile) QueryPKey(port uint8, index int) (uint16, error) {
	defer f.lock()()
	if err := f.usable(); err != nil {
		return 0, err
	}
	if port != onlyPort || index < 0 || index >= len(f.device.port.pkeys) {
		return 0, syscall.EINVAL
	}
	return f.device.port.pkeys[index], nil
}
