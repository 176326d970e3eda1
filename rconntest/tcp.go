package rconntest

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
)

var errNoTCP = errors.New("rconntest: the fabric has no TCP; make it with NewFabricWithTCP")

// A Verdict is what a host's firewall does with a new TCP connection.
type Verdict string

// The verdicts.
const (
	// Allow is the verdict on every port at first.
	Allow Verdict = "allow"
	// Reject answers with a reset, so the dial fails with ECONNREFUSED.
	Reject Verdict = "reject"
	// Drop does not answer, so the dial waits.
	Drop Verdict = "drop"
)

var verdicts = map[Verdict]tcp.Verdict{Allow: tcp.Allow, Reject: tcp.Reject, Drop: tcp.Drop}

// FilterTCP sets the firewall's verdict on new TCP connections to one of the host's
// ports. Those that are open go on. As on Linux, RDMA's packets pass the firewall by.
func (h *Host) FilterTCP(port uint16, verdict Verdict) error {
	emulated, known := verdicts[verdict]
	switch {
	case h.tcp == nil:
		return errNoTCP
	case !known:
		return fmt.Errorf("rconntest: unknown verdict %q; use Allow, Reject or Drop", verdict)
	}
	h.tcp.Filter(port, emulated)
	return nil
}

// ForwardTCP sends later TCP dials to one of the host's ports on to another address and
// port, as destination NAT or a load balancer does. The server there sees the dialler's own
// address. RDMA still reaches this host. The zero AddrPort ends the forwarding.
func (h *Host) ForwardTCP(port uint16, to netip.AddrPort) error {
	if h.tcp == nil {
		return errNoTCP
	}
	h.tcp.Forward(port, to)
	return nil
}

func (h *Host) tcpEnd(address netip.Addr) tcp.End { return tcp.End{Host: h.tcp, Address: address} }
