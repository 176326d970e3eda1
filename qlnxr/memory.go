package qlnxr

import (
	"errors"
	"fmt"
	"os"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// holdings are the rings and mappings of one object, which go together.
type holdings struct {
	device          *device
	rings, mappings [][]byte
}

// allocRing returns whole pages, because the firmware knows a ring only as a
// list of pages and wraps at the end of the last.
func (h *holdings) allocRing(size int) ([]byte, error) {
	page := os.Getpagesize()
	ring, err := h.device.kernel.Alloc((size + page - 1) / page * page)
	if err != nil {
		return nil, fmt.Errorf("qlnxr: allocating a ring: %w", err)
	}
	h.rings = append(h.rings, ring)
	return ring, nil
}

func (h *holdings) mapPage(key uint64) ([]byte, error) {
	page, err := h.device.file.Map(key, os.Getpagesize())
	if err == nil {
		h.mappings = append(h.mappings, page)
	}
	return page, err
}

func (h *holdings) release() (err error) {
	for _, ring := range h.rings {
		err = errors.Join(err, h.device.kernel.Free(ring))
	}
	for _, page := range h.mappings {
		err = errors.Join(err, h.device.file.Unmap(page))
	}
	return err
}

func extentOf(ring []byte) extent {
	return extent{Address: uverbs.Address(ring), Size: uint64(len(ring))}
}
