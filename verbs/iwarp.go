package verbs

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/iwcm"
)

var errConnectsItself = fmt.Errorf("%w: on iWARP only package cm can connect a queue pair", ErrNotOffered)

// iwcmHandler has a name that keeps the field of QP unexported.
type iwcmHandler = iwcm.Handler

// established is what iwcm.Established does.
func (qp *QP) established(reads uint8) error {
	defer qp.lockCommands()()
	switch {
	case qp.backend == nil:
		return ErrClosed
	case qp.state != StateInit:
		return fmt.Errorf("%w: an iWARP connection follows Init", ErrState)
	}
	ops := qpTypes[qp.kind].ops
	if reads == 0 {
		ops &^= fetchOps
	}
	qp.setState(StateReadyToSend, ops)
	return nil
}
