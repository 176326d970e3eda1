package cm

import (
	"errors"
	"fmt"
	"syscall"
)

// On InfiniBand the addresses are those of IPoIB interfaces, and the commands are
// the same as on RoCE. The kernel turns the address into a GID and a partition,
// asks the subnet manager for a path record, and hands us its LID, service level,
// rate and MTU as a queue pair's attributes. What is left for us is to say what the
// errnos of those steps mean.

var (
	errNoSubnetManager = fmt.Errorf("%w: no InfiniBand subnet manager answers", ErrNoRoute)
	errNoPathRecord    = fmt.Errorf("%w: the InfiniBand subnet manager knows no path to the peer; "+
		"the two ports must share a partition, and one must be a full member", ErrNoRoute)
	errNoPartition = fmt.Errorf("%w: the InfiniBand port is not in the partition of the address's interface", ErrNoRoute)
)

// noPathRecord explains the event that ends a query of the subnet manager.
func noPathRecord(status syscall.Errno) error {
	switch status {
	case syscall.ETIMEDOUT:
		return errNoSubnetManager
	case syscall.EINVAL: // whatever its reason was
		return errNoPathRecord
	}
	return fmt.Errorf("%w: %w", ErrNoRoute, status)
}

// asSubnetError explains a query that cannot even be sent.
func asSubnetError(err error) error {
	if errors.Is(err, syscall.EAGAIN) {
		return errNoSubnetManager
	}
	return err
}

// asPartitionError explains a command that looks up the partition key. Its ENOENT
// must not show through, or it would pass for a missing device file.
func asPartitionError(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return errNoPartition
	}
	return err
}
