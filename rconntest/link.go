package rconntest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// A Link is the way between two hosts, in both directions. Its methods act on the
// devices that the hosts have when they are called.
type Link struct {
	a, b *Host
	// viaA and viaB, unless they are zero, narrow it to one device of a host.
	viaA, viaB netip.Addr
}

// Link returns the link between two of the fabric's hosts. It panics if either
// is another fabric's.
func (f *Fabric) Link(a, b *Host) *Link {
	if a.fabric != f || b.fabric != f {
		panic("rconntest: Link was given a host of another fabric")
	}
	return &Link{a: a, b: b}
}

// Via returns the part of the link that ends at the device with the address. It panics
// if neither host has that.
func (l *Link) Via(address netip.Addr) *Link {
	part := *l
	switch address = address.Unmap(); {
	case slices.Contains(l.a.addresses(), address):
		part.viaA = address
	case slices.Contains(l.b.addresses(), address):
		part.viaB = address
	default:
		panic(fmt.Sprintf("rconntest: neither host of the link has the address %v", address))
	}
	return &part
}

// SetDelay has all that is sent from now on take this long, each way. Order is
// kept, and bandwidth is not limited.
func (l *Link) SetDelay(delay time.Duration) {
	l.eachPair(func(a, b netip.Addr) {
		l.a.fabric.emulated.SetDelay(l.a.rdmaEnd(a), l.b.rdmaEnd(b), delay)
		if network := l.a.fabric.tcp; network != nil {
			network.SetDelay(l.a.tcpEnd(a), l.b.tcpEnd(b), delay)
		}
	})
}

// Cut drops all packets, and tells neither host. It is CutRDMA and CutTCP.
func (l *Link) Cut() {
	l.CutTCP()
	l.CutRDMA()
}

// CutRDMA drops RDMA's packets. A queue pair that has something to send fails with
// ETIMEDOUT after about 2 s, and a dial after 4 s.
func (l *Link) CutRDMA() { l.setRDMACut(true) }

// CutTCP drops TCP's packets, if the fabric has any. TCP gives up when Linux's does: a dial
// after 127 s, an idle connection after 150 s, and one with something to send after 925 s.
func (l *Link) CutTCP() { l.setTCPCut(true) }

// Restore undoes all cuts. Connections that have not given up go on, and lose nothing.
func (l *Link) Restore() {
	l.setTCPCut(false)
	l.setRDMACut(false)
}

func (l *Link) setRDMACut(cut bool) {
	l.eachPair(func(a, b netip.Addr) { l.a.fabric.emulated.SetCut(l.a.rdmaEnd(a), l.b.rdmaEnd(b), cut) })
}

func (l *Link) setTCPCut(cut bool) {
	if network := l.a.fabric.tcp; network != nil {
		l.eachPair(func(a, b netip.Addr) { network.SetCut(l.a.tcpEnd(a), l.b.tcpEnd(b), cut) })
	}
}

func (l *Link) eachPair(do func(a, b netip.Addr)) {
	for _, a := range l.a.addresses() {
		for _, b := range l.b.addresses() {
			if cmp.Or(l.viaA, a) == a && cmp.Or(l.viaB, b) == b {
				do(a, b)
			}
		}
	}
}

func (h *Host) rdmaEnd(address netip.Addr) emulator.End {
	return emulator.End{Host: h.kernel, Address: address}
}
