package verbs

import "fmt"

var errConnectsItself = fmt.Errorf("%w: on iWARP only package cm can connect a queue pair", ErrNotOffered)

// Established takes the place of ReadyToReceive and ReadyToSend on iWARP, where
// the kernel makes those moves during the handshake. Package cm calls it then,
// with the number of reads that the peer has agreed to serve at a time.
func (qp *QP) Established(reads uint8) error {
	defer qp.lockCommands()()
	switch {
	case qp.backend == nil:
		return ErrClosed
	case !qp.device.info.IWARP:
		return fmt.Errorf("%w: Established is for iWARP", ErrNotOffered)
	case qp.state != StateInit:
		return fmt.Errorf("%w: Established follows Init", ErrState)
	}
	ops := qpTypes[qp.kind].ops
	if reads == 0 {
		ops &^= fetchOps
	}
	qp.setState(StateReadyToSend, ops)
	return nil
}
