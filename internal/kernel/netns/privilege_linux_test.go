//go:build !cgo && !race

// AllThreadsSyscall does not work with C in the process.

package netns

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyCurrentNeedsThePrivilege(t *testing.T) {
	if !privileged(t) {
		return
	}
	other, id := elsewhere(t)
	defer other.Close()
	var late *Namespace
	require.NoError(t, other.Do(func() error {
		header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{}
		_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0)
		if errno != 0 {
			return errno
		}
		late = Current()
		return nil
	}))
	assert.Equal(t, id, whereItRuns(t, other).namespace)
	require.ErrorIs(t, late.Do(nil), syscall.EPERM, "no job may run in the wrong place")
}
