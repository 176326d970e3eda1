package qlnxr

import (
	"os"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	// windowSize is whole pages, whatever their size.
	windowSize = 64 << 10
	// firmwarePage is the unit in which the firmware is told of a ring.
	firmwarePage = 4096
)

// The registers of a doorbell window.
const (
	pushRegister = 0
	sendRegister = 0x210
	cqRegister   = 0x260
	recvRegister = 0x2c8
	// On iWARP a receive doorbell takes effect when the flag follows it.
	iwarpRecvRegister = 0x2d8
	iwarpFlagRegister = 0x358
)

// A context is one doorbell window, and the queues that can be rung through it.
type context struct {
	*adapter
	alwaysAck bool // EDPM's newer mode
	recovers  bool

	recoveryKey  uint64 // of the next page
	recoveryPage map[uint64][]byte
	cqs          map[uint16]*cq // by icid
	qps          map[uint16]*qp // by the receive queue's icid, which is even
}

func (c *context) Map(offset uint64, size int) ([]byte, error) {
	page, ok := c.recoveryPage[offset]
	if !ok || size != len(page) {
		return nil, syscall.EINVAL
	}
	return page, nil
}

func (c *context) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	if offset != 0 || size != windowSize {
		return nil, syscall.EINVAL
	}
	return c.store, nil
}

// store takes a doorbell. Like an adapter, it has no way to complain: one of the
// wrong width, or for a queue of another window, is lost.
func (c *context) store(offset int, stored []byte) {
	if len(stored) < 4 {
		return
	}
	icid := le.Uint16(stored)
	if offset != cqRegister {
		if q := c.qps[icid&^1]; q != nil {
			q.store(offset, icid, stored)
		}
	} else if queue := c.cqs[icid]; queue != nil && len(stored) == 8 {
		queue.ring(le.Uint64(c.delivered(stored, queue.recoveryKey)))
	}
}

// delivered returns the bytes of a doorbell as they reach the firmware.
func (c *context) delivered(stored []byte, recoveryKey uint64) []byte {
	if page, ok := c.recoveryPage[recoveryKey]; ok && c.LoseDoorbells {
		return page
	}
	return stored
}

// newRecoveryPage returns the key of a page for a doorbell's copy, or zero if
// the process has not asked for recovery.
func (c *context) newRecoveryPage() (key uint64) {
	if !c.recovers {
		return 0
	}
	key = c.recoveryKey
	c.recoveryKey += uint64(os.Getpagesize())
	c.recoveryPage[key] = make([]byte, os.Getpagesize())
	return key
}

// pinRing takes a ring's address and size from a request. The firmware knows a
// ring only as a list of pages.
func pinRing(memory emulator.Pinner, request []byte) ([]byte, error) {
	address, size := le.Uint64(request), le.Uint64(request[8:])
	if size == 0 || size >= 1<<31 || (address|size)%firmwarePage != 0 {
		return nil, syscall.EINVAL
	}
	return memory.Pin(address, int(size))
}

func (c *context) AllocPD(number uint32, private uverbs.Private) error {
	copy(private.Response, le.AppendUint64(nil, uint64(number)))
	return nil
}

func (c *context) Close() { c.windowsInUse-- }
