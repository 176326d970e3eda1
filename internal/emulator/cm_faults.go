package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// MissNeighbours is an ARP look-up that no peer answers. Linux reports it to every
// id that has dialled over RoCE, whatever its state, and changes nothing.
func (h *Host) MissNeighbours() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for _, id := range h.ids.entries {
		if id.routed && !id.device.port.infiniBand() && !id.device.model.IWARP {
			id.report(uverbs.CMUnreachable, -int32(syscall.ETIMEDOUT), nil)
		}
	}
}

// FailOver is the failover of a bond whose ports are all on the first device. Linux
// reports it to every id that has the bond's address, and changes nothing.
func (h *Host) FailOver() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for _, id := range h.ids.entries {
		if id.local.Addr() == h.devices[0].address {
			id.report(uverbs.CMAddrChange, 0, nil)
		}
	}
}

// RefuseMigrations tells every queue pair that its peer has tried to move to
// another path. They go on working.
func (h *Host) RefuseMigrations() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for q := range h.qps {
		q.file.raise(eventMigrationFailed, q.userHandle)
	}
}

// DropPrivileges takes away the right to bind ports below 1024.
func (h *Host) DropPrivileges() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.unprivileged = true
}
