package qlnxr

import (
	"errors"
	"fmt"
	"os"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// resources are the rings and mappings of one object, which go together.
type resources struct {
	device          *device
	rings, mappings [][]byte
}

// allocRing returns whole pages, because the firmware knows a ring only as a
// list of pages and wraps at the end of the last.
func (res *resources) allocRing(size int) ([]byte, error) {
	page := os.Getpagesize()
	ring, err := res.device.kernel.Alloc((size + page - 1) / page * page)
	if err != nil {
		return nil, fmt.Errorf("qlnxr: allocating a ring: %w", err)
	}
	res.rings = append(res.rings, ring)
	return ring, nil
}

func (res *resources) mapPage(key uint64) ([]byte, error) {
	page, err := res.device.file.Map(key, os.Getpagesize())
	if err == nil {
		res.mappings = append(res.mappings, page)
	}
	return page, err
}

func (res *resources) release() (err error) {
	for _, ring := range res.rings {
		err = errors.Join(err, res.device.kernel.Free(ring))
	}
	for _, page := range res.mappings {
		err = errors.Join(err, res.device.file.Unmap(page))
	}
	return err
}

func extentOf(ring []byte) extent {
	return extent{Address: uverbs.Address(ring), Size: uint64(len(ring))}
}
