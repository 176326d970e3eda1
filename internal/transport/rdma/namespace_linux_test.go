package rdma

import (
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// isRootOfOwnNamespace is true in a child process. The parent runs the test there.
func isRootOfOwnNamespace(t *testing.T) bool {
	const marker = "RDMA_TEST_CHILD"
	if os.Getenv(marker) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=1m")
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

func threadsNamespace() string {
	name, _ := os.Readlink("/proc/thread-self/ns/net")
	return name
}

// inNewNamespace makes a call from a new network namespace, and returns its name.
func inNewNamespace(t *testing.T, call func()) string {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	namespace, err := os.Open("/proc/thread-self/ns/net")
	require.NoError(t, err)
	defer namespace.Close()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
	defer func() { require.NoError(t, unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)) }()
	call()
	return threadsNamespace()
}

// watchSelfTest gives the namespace in which a port is next queried, which is the
// self-test's first command.
func (m *machine) watchSelfTest() *atomic.Value {
	var where atomic.Value
	m.Intercept(func(cmd uverbs.Command) error {
		if cmd == uverbs.CmdQueryPort {
			where.CompareAndSwap(nil, threadsNamespace())
		}
		return nil
	})
	return &where
}

// The self-test sees only the addresses of its thread's namespace.
func TestSelfTestRunsInTheNamespaceOfItsConnection(t *testing.T) {
	if !isRootOfOwnNamespace(t) {
		return
	}
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		var l *Listener
		server.SetMemlockLimit(0) // which leaves the test to the first request
		listeners := inNewNamespace(t, func() { l = mustListen(t, server) })
		defer l.Close()
		server.SetMemlockLimit(8 << 20)

		onClient, onServer := client.watchSelfTest(), server.watchSelfTest()
		diallers := inNewNamespace(t, func() { connect(t, client, l)() })
		assert.Equal(t, diallers, onClient.Load())
		assert.Equal(t, listeners, onServer.Load())
	})
}

// The stuck self-test has the namespace's one thread, which the bind needs too.
func TestCloseDoesNotWaitForAStuckNamespace(t *testing.T) {
	if !isRootOfOwnNamespace(t) {
		return
	}
	onFabric(t, mlx4.New, func(t *testing.T, _, server *machine) {
		time.AfterFunc(10*time.Minute, server.holdUp(uverbs.CmdModifyQP))
		var l *Listener
		start := time.Now()
		inNewNamespace(t, func() { l, _ = server.listenBesideTCP(t.Context(), t, serverAddress) })
		assert.Less(t, time.Since(start), time.Minute)
		assert.ErrorIs(t, l.Down(), errStuck) //nolint:testifylint // it must be closed whatever happens

		time.Sleep(aRescan)
		start = time.Now()
		l.Close()
		assert.Zero(t, time.Since(start))
	})
}
