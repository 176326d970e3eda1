package rconntest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Host is an emulated machine that runs one process. It ignores RCONN_TRANSPORTS.
// Unless its fabric has TCP, it has RDMA and no other transport, so nothing on it falls
// back: where a real host would, the error holds the *fallback.Reason.
type Host struct {
	fabric    *Fabric
	address   netip.Addr
	kernel    *emulator.Host
	tcp       *tcp.Host // nil unless the fabric has TCP
	library   *rdma.Host
	silence   dial.Silence
	transport rconn.Transport // the only one, without TCP

	mu           sync.Mutex
	dialer       *rconn.Dialer // replaced, never edited, since one with a Control shares trunks only with itself
	allAddresses []netip.Addr

	// listenersLock is no Mutex because Listen can sleep with it held, and a synctest
	// bubble's clock stands still while anybody waits for a Mutex.
	listenersLock chan struct{}
	listeners     []net.Listener
}

// SetConfig gives later dials and listeners these options. Without TCP on the fabric,
// Transports is ignored. With it, the list may have RDMA, IWARP and TCP, and is RDMA and
// TCP by default. A host that lists TCP alone is a plain TCP peer.
func (h *Host) SetConfig(config rconn.Config) {
	if h.tcp == nil {
		config.Transports = []rconn.Transport{h.transport}
	} else if len(config.Transports) == 0 {
		config.Transports = []rconn.Transport{rconn.RDMA, rconn.TCP}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dialer = &rconn.Dialer{Config: config}
}

// settingsFor refuses the addresses and transports that would open a real socket.
func (h *Host) settingsFor(address string) (*rconn.Dialer, error) {
	h.mu.Lock()
	settings := h.dialer
	h.mu.Unlock()
	if err := refuseName(address); err != nil {
		return nil, err
	}
	if forks, _ := transport.Config[rconn.Transport](settings.Config).Forks(); forks && h.tcp == nil {
		return nil, fmt.Errorf("%w: RsocketsFork needs a fabric with TCP", errors.ErrUnsupported)
	}
	listed, err := settings.EffectiveTransports()
	for _, name := range listed {
		if name != rconn.RDMA && name != rconn.IWARP && name != rconn.TCP {
			return nil, fmt.Errorf("%w: an emulated host has no transport %q", errors.ErrUnsupported, name)
		}
	}
	return settings, err
}

// onHost has the library use this host in place of the real one.
func (h *Host) onHost(ctx context.Context) context.Context {
	if h.tcp != nil {
		ctx = transport.WithTCP(ctx, h.tcp)
	}
	return dial.WithSilence(rdma.WithHost(ctx, h.library), &h.silence)
}

// Addr returns the address of the host's first device.
func (h *Host) Addr() netip.Addr { return h.address }

// AddDevice gives the host another adapter, with an address of its own. If the adapter can
// be on either kind of link, it is on that of the host's first. A dial leaves from the
// address that shares the longest prefix with the one that is dialled.
func (h *Host) AddDevice(adapter Adapter, address netip.Addr) error {
	family, err := adapter.newFamily()
	if err != nil {
		return err
	}
	if err := h.kernel.AddDevice(family, address); err != nil {
		return fmt.Errorf("rconntest: %w", err)
	}
	h.addAddress(address)
	return nil
}

// addAddress follows the addition of a device.
func (h *Host) addAddress(address netip.Addr) {
	if h.tcp != nil {
		h.tcp.AddAddress(address.Unmap())
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.allAddresses = append(h.allAddresses, address.Unmap())
}

func (h *Host) addresses() []netip.Addr {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.allAddresses
}

// Verbs returns the host as packages verbs and cm take it.
func (h *Host) Verbs() verbs.Host { return h.library.Verbs }

// Listen is listener.Listen on this host. The address has an IP or none: a
// fabric has no names.
func (h *Host) Listen(network, address string) (net.Listener, error) {
	// Held throughout, so that shutDown cannot miss a listener.
	defer h.lockListeners()()
	settings, err := h.settingsFor(address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l, err := (*listener.Config)(&settings.Config).Listen(h.onHost(context.Background()), network, address)
	if err == nil {
		h.listeners = append(h.listeners, l)
	}
	return l, err
}

// DialContext is rconn.DialContext on this host. The address has an IP.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	settings, err := h.settingsFor(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return settings.DialContext(h.onHost(ctx), network, address)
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

// SetInlineLimit has the adapters refuse a new queue pair that asks for more
// inline data than this, as some firmware does. It cannot raise the adapter's own limit.
func (h *Host) SetInlineLimit(bytes uint32) { h.kernel.SetInlineLimit(bytes) }

// SetPartition moves the first address of a host on InfiniBand to the key's partition,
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
//
// On a fabric with TCP only the process dies, and Linux's rules apply. Its queue pairs are
// disconnected. Its sockets still send what was written, and then EOF. But bytes that were
// unread, or that come later, cause a reset, which drops the rest. For a host that
// vanishes, cut the link first.
func (h *Host) Kill() {
	if h.tcp != nil {
		h.tcp.Kill(h.kernel.KillProcess)
	} else {
		h.kernel.Kill()
	}
	h.closeListeners() // or they would wait for the device to come back
}

// shutDown follows Kill, which has every connection and dial end by itself.
func (h *Host) shutDown() {
	h.closeListeners()
	h.silence.Stop()
	h.library.Shutdown()
}

func (h *Host) lockListeners() (unlock func()) {
	h.listenersLock <- struct{}{}
	return func() { <-h.listenersLock }
}

func (h *Host) closeListeners() {
	defer h.lockListeners()()
	for _, l := range h.listeners {
		_ = l.Close() // most have been closed already
	}
	h.listeners = nil
}
