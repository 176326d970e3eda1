package rconntest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Host is an emulated machine that runs one process. It has RDMA and no other
// transport, whatever RCONN_TRANSPORTS says, so nothing on it falls back: where
// a real host would, the error holds the *fallback.Reason.
type Host struct {
	fabric    *Fabric
	address   netip.Addr
	kernel    *emulator.Host
	library   *rdma.Host
	silence   dial.Silence
	transport rconn.Transport

	mu        sync.Mutex
	config    rconn.Config
	listeners []net.Listener
}

// SetConfig gives later dials and listeners these options, but for Transports.
func (h *Host) SetConfig(config rconn.Config) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.config = config
}

// rdmaOnly needs mu.
func (h *Host) rdmaOnly() rconn.Config {
	config := h.config
	config.Transports = []rconn.Transport{h.transport}
	return config
}

// Addr returns the host's address.
func (h *Host) Addr() netip.Addr { return h.address }

// Verbs returns the host as packages verbs and cm take it.
func (h *Host) Verbs() verbs.Host { return h.library.Verbs }

// Listen is listener.Listen on this host. The address has an IP or none: a
// fabric has no names.
func (h *Host) Listen(network, address string) (net.Listener, error) {
	if err := refuseName(address); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	// Held throughout, so that shutDown cannot miss a listener.
	h.mu.Lock()
	defer h.mu.Unlock()
	config := listener.Config(h.rdmaOnly())
	l, err := config.Listen(rdma.WithHost(context.Background(), h.library), network, address)
	if err == nil {
		h.listeners = append(h.listeners, l)
	}
	return l, err
}

// DialContext is rconn.DialContext on this host. The address has an IP.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if err := refuseName(address); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	h.mu.Lock()
	dialer := rconn.Dialer{Config: h.rdmaOnly()}
	h.mu.Unlock()
	return dialer.DialContext(dial.WithSilence(rdma.WithHost(ctx, h.library), &h.silence), network, address)
}

// refuseName keeps a name from the resolver, which would open a real socket. An
// address that is malformed is left for the library to report.
func refuseName(address string) error {
	name, _, _ := net.SplitHostPort(address)
	if ip, err := netip.ParseAddr(name); name != "" && (err != nil || ip.Zone() != "") {
		return &net.AddrError{Err: "an emulated host takes only IP addresses, with no zone", Addr: address}
	}
	return nil
}

// SetMemlockLimit sets the host's RLIMIT_MEMLOCK, which starts at 8 MiB. Rings
// count against it, as registered memory does. What is pinned already stays so.
func (h *Host) SetMemlockLimit(bytes uint64) { h.kernel.SetMemlockLimit(bytes) }

// SetInlineLimit has the adapter refuse a new queue pair that asks for more
// inline data than this, as some firmware does. It cannot raise the adapter's own limit.
func (h *Host) SetInlineLimit(bytes uint32) { h.kernel.SetInlineLimit(bytes) }

// SetPartition moves the address of a host on InfiniBand to the key's partition,
// as a full or a limited member. It starts as a full member of the default one,
// 0xffff. In any other, it stays a limited member of that.
func (h *Host) SetPartition(key verbs.PKey) error {
	if err := h.kernel.SetPartition(uint16(key)); err != nil {
		return fmt.Errorf("rconntest: %w", err)
	}
	return nil
}

// Kill takes the host off the fabric for good, as a power failure would. Its own
// connections and listeners fail at once. Peers are not told: for them it is as
// if the link had been cut.
func (h *Host) Kill() {
	h.kernel.Kill()
	h.closeListeners() // or they would wait for the device to come back
}

// shutDown follows Kill, which has every connection and dial end by itself.
func (h *Host) shutDown() {
	h.closeListeners()
	h.silence.Stop()
	h.library.Shutdown()
}

func (h *Host) closeListeners() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.listeners {
		_ = l.Close() // most have been closed already
	}
	h.listeners = nil
}
