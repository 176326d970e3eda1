package rdma

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestReasonSaysEachThingOnce(t *testing.T) {
	noMemory := fmt.Errorf("%w: register memory: %w", verbs.ErrMemlock, syscall.ENOMEM)
	for want, err := range map[string]error{
		"this host has no RDMA device":                                                verbs.ErrNoDevice,
		"the peer did not answer over RDMA (" + syscall.ETIMEDOUT.Error() + ")":       cm.ErrUnreachable,
		"the peer does not take RDMA connections on that port (nobody listens there)": &cm.RejectedError{Reason: cm.NoListener},
		"the RDMA device did not pass its loopback test (rxe0: send 3)":               fmt.Errorf("%w on rxe0: send 3", verbs.ErrSelfTest),
		"no RDMA device serves that address (a; b)":                                   errors.Join(fmt.Errorf("%w: a", cm.ErrNoRoute), errors.New("b")),

		"this process has reached its limit on locked memory (register memory: " + syscall.ENOMEM.Error() + ")": noMemory,
		"RDMA ports below 1024 need a privilege that this process lacks (" + syscall.EACCES.Error() + ")":       cm.ErrLowPort,

		"this host has no RDMA device (none for the transport iwarp: rxe0 needs the transport rdma)": IWARP.refuse(verbs.ErrNoDevice, verbs.DeviceInfo{Name: "rxe0"}),
	} {
		reason := reasonFor(err)
		require.EqualError(t, reason, want)
		assert.Same(t, reason, reasonFor(reason))
		if reason.Err != nil {
			require.ErrorIs(t, reason, err)
		}
	}
}
