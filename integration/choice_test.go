//go:build linux

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/remote"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// These tests give a host the odd shapes that containers and careless set-ups do.

// localAgent starts a process in this guest, in new namespaces of the given kinds.
func localAgent(t *testing.T, namespaces uintptr) agent {
	needKernel(t)
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	here, there := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	control, err := net.FileConn(here)
	cmd := agentCommand(there)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	require.NoError(t, errors.Join(err, cmd.Start(), here.Close(), there.Close()))
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return newAgent(t, control)
}

// undoAtEnd runs a command when the test has ended, and its context with it.
func undoAtEnd(t *testing.T, commandLine string) {
	t.Cleanup(func() { assert.NoError(t, guestService{}.Run(commandLine, new(string))) })
}

// requireFallback has an agent dial with no settings.
func (a agent) requireFallback(t *testing.T, l net.Listener, want fallback.Cause) {
	t.Helper()
	client, err := a.Dial(remote.Options{}, "tcp", l.Addr().String())
	require.NoError(t, err)
	require.Equal(t, want, client.Cause())
	requireSurvival(t, flowOver(t, acceptFrom(t, l, client), client))
}

func TestKernelNoPermissionFallsBack(t *testing.T) {
	user := localAgent(t, 0)
	user.dropRoot(t, 8<<20)
	l := defaultsOn(testbed.IPv4).listener(t)
	for _, file := range []string{"/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0"} {
		t.Run(file[len("/dev/infiniband/"):], func(t *testing.T) {
			require.NoError(t, os.Chmod(file, 0o600))
			defer func() { require.NoError(t, os.Chmod(file, 0o666)) }()
			user.requireFallback(t, l, fallback.NoAccess)
			awaitCause(t, user.listener(t, testbed.IPv4+":0"), fallback.NoAccess)
		})
	}
}

// A container sees the host's devices, but has an interface of its own.
func TestKernelInterfaceInAnotherNamespaceFallsBack(t *testing.T) {
	const outside, inside = "10.1.0.1", "10.1.0.2"
	container := localAgent(t, syscall.CLONE_NEWNET)
	run(t, fmt.Sprint("ip link add outside up type veth peer name inside netns ", container.pid(t)))
	undoAtEnd(t, "ip link delete outside")
	run(t, "ip address add "+outside+"/24 dev outside")
	container.run(t, "ip address add "+inside+"/24 dev inside")
	container.run(t, "ip link set inside up")
	container.run(t, "ip route add default via "+outside)
	require.Contains(t, container.run(t, "rdma link"), testbed.Device)

	container.requireFallback(t, defaultsOn(testbed.IPv4).listener(t), fallback.NoRoute)
	server := container.listener(t, inside+":0")
	awaitCause(t, server, fallback.NoRoute)
	requireSurvival(t, fallBack(t, server, fallback.NoRoute))
}

// addSpareDevice makes a device that no process has tested yet, on an interface
// that is down.
func addSpareDevice(t *testing.T) {
	needKernel(t)
	run(t, "ip link add spare type dummy")
	undoAtEnd(t, "ip link delete spare")
	run(t, "rdma link add rxe1 type rxe netdev spare")
	undoAtEnd(t, "rdma link delete rxe1")
}

// The port starts down, because Soft-RoCE never answers again once it has been
// taken down: that fails the kernel's own queue pair too.
func TestKernelPortDownFallsBackUntilItIsUp(t *testing.T) {
	const host = "10.2.0.1"
	addSpareDevice(t)
	run(t, "ip address add "+host+"/24 dev spare")
	server := localAgent(t, 0).listener(t, host+":0")
	requireSurvival(t, fallBack(t, server, fallback.NoRoute))

	run(t, "ip link set spare up")
	requireSurvival(t, awaitDefaultsOnRDMA(t, server))
}

// Soft-RoCE has only RoCE v2's entries, so both versions at once are left to the
// emulated adapters.
func TestKernelGIDTableWithHolesAndStrangers(t *testing.T) {
	const host = "10.3.0.1"
	addSpareDevice(t)
	run(t, "ip link set spare up")
	container := localAgent(t, syscall.CLONE_NEWNET)
	run(t, fmt.Sprint("ip link add link spare name theirs netns ", container.pid(t), " type vlan id 7"))
	container.run(t, "ip link set theirs up")
	container.run(t, "ip link set lo up")
	container.run(t, "ip address add "+host+"/24 dev theirs") // ours too, and in an earlier slot
	run(t, "ip address add 10.4.0.1/24 dev spare")
	run(t, "ip address add "+host+"/24 dev spare")
	awaitGIDs := func(pattern ...string) {
		eventually(t, func() error {
			if table := ipv4GIDs("rxe1"); !strings.Contains(table, strings.Join(pattern, " ")) {
				return fmt.Errorf("the table is %q", table)
			}
			return nil
		})
	}
	awaitGIDs("0a04:0001", "0a03:0001")
	run(t, "ip address delete 10.4.0.1/24 dev spare")
	awaitGIDs("empty", "0a03:0001")
	require.Equal(t, 2, strings.Count(ipv4GIDs("rxe1"), "0a03:0001"), ipv4GIDs("rxe1"))

	requireSurvival(t, startFlow(t, localAgent(t, 0).listener(t, host+":0", rconn.RDMA), rconn.RDMA))
}

// ipv4GIDs gives the last 32 bits of a device's first GIDs.
func ipv4GIDs(device string) string {
	var slots []string
	for slot := range 10 {
		text, _ := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/1/gids/%d", device, slot))
		if gid := strings.TrimSpace(string(text)); strings.Trim(gid, "0:") == "" {
			slots = append(slots, "empty")
		} else {
			slots = append(slots, gid[len(gid)-len("0000:0000"):])
		}
	}
	return strings.Join(slots, " ")
}

func notReadyCount(t *testing.T) int {
	var links []struct {
		Sent *int `json:"send_rnr_err"`
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, "rdma -j statistic show link "+testbed.Device+"/1")), &links))
	require.NotNil(t, links[0].Sent)
	return *links[0].Sent
}

func TestKernelTinyWritesNeverFindTheReceiverNotReady(t *testing.T) {
	reader := localAgent(t, 0)
	pid, l := reader.pid(t), reader.listener(t, testbed.IPv4+":0", rconn.RDMA)
	client := softRoCE.connect(t, l.Addr().String())
	server, before := softRoCE.accept(t, l), notReadyCount(t)

	data, sent := noise(2<<20), 0
	floodUntilStalled := func() {
		for err := error(nil); err == nil; {
			require.NoError(t, client.SetWriteDeadline(time.Now().Add(500*time.Millisecond)))
			for burst := 0; burst < 100 && err == nil; burst++ {
				var n int
				n, err = client.Write(data[sent : sent+7])
				sent += n
			}
			require.True(t, err == nil || os.IsTimeout(err), err)
		}
	}
	// First nobody posts receives at all, and then only the library does.
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	floodUntilStalled()
	require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	floodUntilStalled()

	requireRead(t, server, data[:sent])
	assert.Equal(t, before, notReadyCount(t))
}
