package netns

import (
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// privileged reports whether the test may go on. Otherwise it has been run in a
// child process, which is root in a user namespace.
func privileged(t *testing.T) bool {
	const marker = "NETNS_TEST_CHILD"
	if os.Getenv(marker) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.v")
	child.Env = append(os.Environ(), marker+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if child.Process == nil {
		t.Skip("left out: this host allows no user namespace:", err)
	}
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

// elsewhere calls Current from a new namespace, and then takes the thread back.
func elsewhere(t *testing.T) (*Namespace, identity) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	require.NoError(t, err)
	defer home.Close()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
	defer func() { require.NoError(t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)) }()
	return Current(), thisThread().namespace
}

func whereItRuns(t *testing.T, n *Namespace) (ran thread) {
	require.ErrorIs(t, n.Do(func() error { ran = thisThread(); return io.EOF }), io.EOF)
	return ran
}

func TestJobsRunWhereTheCallerWas(t *testing.T) {
	if !privileged(t) {
		return
	}
	own := Current()
	assert.Nil(t, own.jobs, "the process's own namespace needs no thread")
	for range 50 { // so that the main thread is offered too
		other, id := elsewhere(t)
		ran := whereItRuns(t, other)
		require.Equal(t, id, ran.namespace)
		require.NotEqual(t, own.id, id)
		require.False(t, ran.main)
		require.NoError(t, other.Do(func() error {
			assert.Equal(t, own.id, whereItRuns(t, own).namespace)
			return nil
		}))
		other.Close()
		require.ErrorIs(t, other.Do(nil), net.ErrClosed)
		require.Equal(t, own.id, whereItRuns(t, own).namespace, "a thread was handed back")
	}
	own.Close()
	require.ErrorIs(t, own.Do(nil), net.ErrClosed)
}
