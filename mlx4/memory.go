package mlx4

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// queueMemory is what one CQ, QP or SRQ shares with the adapter. The kernel pins
// it when it makes the object.
type queueMemory struct {
	rings  []byte
	record record
}

func (d *device) allocRings(size int) ([]byte, error) {
	rings, err := d.kernel.Alloc(roundUp(size, pageSize))
	if err != nil {
		return nil, fmt.Errorf("mlx4: allocating %d bytes of rings: %w", size, err)
	}
	return rings, nil
}

func (d *device) alloc(size int, withRecord bool) (m queueMemory, err error) {
	if m.rings, err = d.allocRings(size); err != nil || !withRecord {
		return m, err
	}
	if m.record, err = d.records.take(); err != nil {
		return queueMemory{}, errors.Join(err, d.kernel.Free(m.rings))
	}
	return m, nil
}

func (d *device) free(m queueMemory) error {
	return errors.Join(d.kernel.Free(m.rings), d.records.release(m.record))
}

// private is the driver's part of the command that makes a CQ or an SRQ.
func (m queueMemory) private(response *numberResponse) uverbs.Private {
	request := ringRequest{Ring: uverbs.Address(m.rings), Record: m.record.address()}
	return uverbs.Private{Request: uverbs.Bytes(&request), Response: uverbs.Bytes(response)}
}
