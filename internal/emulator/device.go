package emulator

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"strconv"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Each device has one port.
const onlyPort = 1

// A device is one of a host's adapters.
type device struct {
	host    *Host
	info    uverbs.DeviceInfo
	family  Family
	model   Model
	address netip.Addr
	port    port
	removed bool

	pds     table[*pd]
	regions table[*region] // by key
	cqs     table[*cq]
	qps     table[*qp]
	srqs    table[*srq]
}

// AddDevice gives the host another adapter, whose one port has the address. If the
// adapter can be on either kind of link, it is on that of the host's first.
func (h *Host) AddDevice(family Family, address netip.Addr) error {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	links := family.Model().Links
	return h.addDevice(family, address, links == InfiniBandOnly || links == EitherLink && h.devices[0].port.infiniBand())
}

func (h *Host) addDevice(family Family, address netip.Addr, infiniBand bool) error {
	address = address.Unmap()
	switch other := h.fabric.devices[address.As16()]; {
	case !address.IsGlobalUnicast() || address.Zone() != "":
		return fmt.Errorf("a host cannot have the address %v: it takes a unicast one "+
			"that is neither loopback nor link-local, such as 192.0.2.1", address)
	case h.fabric.closed:
		return ErrClosed
	case h.dead:
		return errKilled
	case other != nil && other.host == h:
		return fmt.Errorf("the host has the address %v already", address)
	case other != nil && !other.host.dead:
		return fmt.Errorf("another host has the address %v", address)
	}
	d := &device{
		host:    h,
		info:    h.nextDeviceInfo(family.Model(), address),
		family:  family,
		model:   family.Model(),
		address: address,
		port:    ethernetPort(address, family.Model()),
		// The ranges start apart, so that one kind of number never passes for another.
		pds:     newTable[*pd](0x10, 1<<16),
		cqs:     newTable[*cq](0x80, 1<<16),
		srqs:    newTable[*srq](0x140, 1<<16),
		qps:     newTable[*qp](0x200, 1<<15),
		regions: newTable[*region](0x1000, 1<<24),
	}
	if infiniBand {
		if err := d.joinSubnet(); err != nil {
			return err
		}
	}
	h.devices, h.lastIndex = append(h.devices, d), d.info.Index
	h.fabric.devices[address.As16()] = d
	return nil
}

// nextDeviceInfo numbers devices as Linux does: mlx4_1 follows mlx4_0.
func (h *Host) nextDeviceInfo(model Model, address netip.Addr) uverbs.DeviceInfo {
	name, alike := model.Name, 0
	for _, d := range h.devices {
		if d.model.Name == model.Name {
			alike++
			name = strings.TrimSuffix(model.Name, "0") + strconv.Itoa(alike)
		}
	}
	ip := address.As16()
	return uverbs.DeviceInfo{
		Name:   name,
		Index:  h.lastIndex + 1,
		GUID:   binary.BigEndian.Uint64(ip[8:]),
		Node:   "uverbs" + strconv.Itoa(len(h.devices)),
		Driver: model.Driver,
		ABI:    model.ABI,
		IWARP:  model.IWARP,
	}
}

// deviceAt returns nil if the host does not have the address.
func (h *Host) deviceAt(address netip.Addr) *device {
	for _, d := range h.devices {
		if d.address == address {
			return d
		}
	}
	return nil
}

func (h *Host) addresses() (list []netip.Addr) {
	for _, d := range h.devices {
		list = append(list, d.address)
	}
	return list
}

// SourceAddress is every host's routing table. Of the host's addresses in the remote one's
// family, it returns the first that shares the longest prefix with it, or else the zero value.
func SourceAddress(own []netip.Addr, remote netip.Addr) (source netip.Addr) {
	longest := -1
	for _, address := range own {
		if length := commonPrefix(address.As16(), remote.As16()); address.Is4() == remote.Is4() && length > longest {
			source, longest = address, length
		}
	}
	return source
}

// commonPrefix counts bits.
func commonPrefix(a, b gid) int {
	for i := range a {
		if a[i] != b[i] {
			return 8*i + bits.LeadingZeros8(a[i]^b[i])
		}
	}
	return 8 * len(a)
}
