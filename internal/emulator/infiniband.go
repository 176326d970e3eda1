package emulator

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
)

// The fabric's InfiniBand hosts are one subnet. This file is its manager.
const (
	firstLID      = 0x102 // its two bytes differ
	multicastLIDs = 0xc000
	// pathBits gives each port two LIDs, so that there is an alternate path to it.
	pathBits = 1

	// A path record has values that are not zero, so that one that is dropped shows.
	pathServiceLevel = 1
	pathRate         = 3 // 10 Gb/s

	fullMember  = 0x8000
	defaultPKey = 0xffff
	pkeyEntries = 8
)

var errNotInfiniBand = errors.New("the host is not on InfiniBand")

func (d *device) joinSubnet() error {
	number, err := d.host.fabric.lids.vacancy()
	if err != nil {
		return errors.New("the InfiniBand subnet has no LID left")
	}
	d.host.fabric.lids.entries[number] = d
	p := &d.port
	p.lid, p.globalOnly = uint16(number<<pathBits), false
	p.gid = gid{0: 0xfe, 0x80, 8: 0x02, 14: byte(p.lid >> 8), byte(p.lid)}
	p.pkeys = append(p.pkeys, make([]uint16, pkeyEntries-1)...)
	return nil
}

// SetPartition moves the host's first address to an interface in the key's partition,
// of which the key's top bit makes it a full member. Unless that is the default
// partition, the port stays a limited member of the default one, at index 0.
func (h *Host) SetPartition(key uint16) error {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	p := &h.devices[0].port
	switch {
	case !p.infiniBand():
		return errNotInfiniBand
	case key&^fullMember == 0:
		return fmt.Errorf("the key %#04x names no partition", key)
	case samePartition(key, defaultPKey):
		p.pkeys[0], p.pkeys[1] = key, 0
	default:
		p.pkeys[0], p.pkeys[1] = defaultPKey&^fullMember, key
	}
	p.interfaceKey = key
	for file := range h.files {
		if file.device == h.devices[0] {
			file.raise(eventPKeysChanged, onlyPort)
		}
	}
	return nil
}

// RequireGRH makes the first port like a virtual function's, which takes only global
// paths. It must come before the device is opened.
func (h *Host) RequireGRH() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.devices[0].port.globalOnly = true
}

// LoseLID has the switches drop the connections' packets for one of the first port's two LIDs.
func (h *Host) LoseLID(lid uint16) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.devices[0].port.lostLIDs[lid%(1<<pathBits)] = true
}

func samePartition(a, b uint16) bool { return a&^fullMember != 0 && (a^b)&^fullMember == 0 }

// keysMatch is the check that a port makes of each packet.
func keysMatch(a, b uint16) bool { return samePartition(a, b) && (a|b)&fullMember != 0 }

func (p *port) indexOf(key uint16) (uint16, error) {
	index := slices.IndexFunc(p.pkeys, func(entry uint16) bool { return samePartition(entry, key) })
	if index < 0 {
		return 0, syscall.ENOENT
	}
	return uint16(index), nil
}

// admits says whether packets pass between the port and a device in the key's partition.
func (p *port) admits(key uint16, other *device) bool {
	ours, err := p.indexOf(key)
	return err == nil && slices.ContainsFunc(other.port.pkeys, func(theirs uint16) bool { return keysMatch(p.pkeys[ours], theirs) })
}

// onSameNetwork says whether two devices' interfaces can find each other's addresses.
func (d *device) onSameNetwork(other *device) bool {
	return d.model.IWARP == other.model.IWARP && samePartition(d.port.interfaceKey, other.port.interfaceKey)
}

func (q *qp) sharesPartition(from *qp) bool {
	return keysMatch(q.device.port.pkeys[q.pkeyIndex], from.device.port.pkeys[from.pkeyIndex])
}

// routeHeader is a datagram's GRH. The room for it is there even if it has none.
func routeHeader(from *device, to Destination, payload uint32) []byte {
	const (
		infiniBand = 0x1b
		transports = 12 + 8 + 4 // BTH, DETH and the CRC
	)
	header := make([]byte, grhSize)
	if to.Global {
		header[0], header[6], header[7] = 0x60, infiniBand, hopLimit
		binary.BigEndian.PutUint16(header[4:], uint16(payload+3)&^3+transports)
		*(*gid)(header[8:]), *(*gid)(header[24:]) = from.port.gid, to.GID
	}
	return header
}
