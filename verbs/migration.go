package verbs

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An AlternatePath is a second way to the same peer on InfiniBand: through
// another port, or to another of its LIDs.
type AlternatePath struct {
	Path Path
	// PKeyIndex is as in InitAttr, for the path's port; AckTimeout as in SendAttr.
	PKeyIndex  uint16
	AckTimeout uint8
}

// Migration says whether a queue pair can move to an alternate path.
type Migration uint8

// The stages of an alternate path.
const (
	// NoAlternate holds until SetAlternatePath, and again after each move.
	NoAlternate = Migration(uverbs.MigMigrated)
	// AlternateSet lasts until a packet shows that the peer has set one too.
	AlternateSet = Migration(uverbs.MigRearm)
	// AlternateArmed says that both ends are ready to move.
	AlternateArmed = Migration(uverbs.MigArmed)
)

// SetAlternatePath follows ReadyToSend, at both ends of a connection. Once the
// path is armed, a queue pair that runs out of retries moves to it and goes on, its
// peer follows, and both get PathMigrated. A new alternate can then be set.
//
// Linux has this only on InfiniBand. Elsewhere it gives ErrNotOffered.
func (qp *QP) SetAlternatePath(alternate AlternatePath) error {
	defer qp.lockCommands()()
	if err := qp.checkConnected(); err != nil {
		return err
	}
	link, badPath := qp.device.checkPath(alternate.Path)
	if link.Ethernet {
		return fmt.Errorf("%w: an alternate path on Ethernet", ErrNotOffered)
	}
	if err := errors.Join(badPath, qp.device.checkRange("AckTimeout", int(alternate.AckTimeout), 0, maxTimer)); err != nil {
		return err
	}
	const attributes = uverbs.QPAttrAltPath | uverbs.QPAttrPathMigState
	err := qp.backend.Modify(uverbs.ModifyQPRequest{
		AttrMask: attributes, PathMigState: uverbs.MigRearm,
		AltDest: alternate.Path.attr().Dest(), AltPortNum: uint8(alternate.Path.Port),
		AltPkeyIndex: alternate.PKeyIndex, AltTimeout: alternate.AckTimeout,
	})
	if err == nil {
		qp.given |= attributes
	}
	return offered(err)
}

// Migrate moves to the armed alternate path now. The peer follows at the next packet.
func (qp *QP) Migrate() error {
	defer qp.lockCommands()()
	if err := qp.checkConnected(); err != nil {
		return err
	}
	found, err := qp.query(uverbs.QPAttrPathMigState)
	if err != nil {
		return err
	}
	if qp.given&uverbs.QPAttrAltPath == 0 || found.PathMigState != uverbs.MigArmed {
		return fmt.Errorf("%w: Migrate needs an alternate path at both ends, and a packet since", ErrState)
	}
	return qp.backend.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrPathMigState, PathMigState: uverbs.MigMigrated})
}

func (qp *QP) checkConnected() error {
	switch {
	case qp.backend == nil:
		return ErrClosed
	case qpTypes[qp.kind].rtr&peerAttrs == 0:
		return fmt.Errorf("%w: a %v queue pair has no path of its own", ErrInvalid, qp.kind)
	case qp.state != StateReadyToSend:
		return fmt.Errorf("%w: an alternate path needs ReadyToSend", ErrState)
	}
	return nil
}
