package emulator

import (
	"net/netip"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// RemoveDevice takes away the adapter with an address, as unloading its driver does. The
// address stays the host's, and peers are not told. What was opened on the device can only be
// freed, also when it is back: it then has a new index.
func (h *Host) RemoveDevice(address netip.Addr) (addAgain func()) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	d := h.deviceAt(address)
	d.removed = true
	for _, id := range h.ids.entries {
		if id.local.Addr() == address {
			id.end(uverbs.CMDeviceRemoval, 0, nil)
		}
	}
	d.disassociate()
	return func() {
		h.fabric.mu.Lock()
		defer h.fabric.mu.Unlock()
		h.lastIndex++
		d.removed, d.info.Index = false, h.lastIndex
		for _, l := range h.fabric.links {
			l.deliver()
		}
	}
}

// disassociate cuts the device's open files off from it.
func (d *device) disassociate() {
	for _, q := range d.qps.entries {
		q.fail()
		q.alarm.stop()
	}
	for file := range d.host.files {
		if file.device == d {
			file.disassociated = true
			file.raise(eventDeviceFatal, 0)
			for _, events := range file.events {
				events.hangUp()
			}
		}
	}
}

// onFabric reports whether the device sends and receives.
func (d *device) onFabric() bool { return !d.removed && !d.host.off }
