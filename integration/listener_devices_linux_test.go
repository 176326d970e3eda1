package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func init() { roles["reporting server"] = reportingServer }

// listenAsRoot listens from a thread in the guest's first network namespace, wherever
// the process is, and then drops root.
func listenAsRoot(address string) (l net.Listener, err error) {
	err = inBackground(func() error {
		runtime.LockOSThread() // for good
		first, err := os.Open("/proc/1/ns/net")
		if err != nil {
			return err
		}
		defer first.Close()
		if err = unix.Setns(int(first.Fd()), unix.CLONE_NEWNET); err == nil {
			l, err = listener.Listen("tcp", address)
		}
		return err
	})()
	return l, errors.Join(err, dropRoot("8388608"))
}

// reportingServer echoes. It prints its port, and then each new cause of its Reason.
func reportingServer(args []string) error {
	listen := listenAsRoot
	if os.Getuid() != 0 {
		listen = func(address string) (net.Listener, error) { return listener.Listen("tcp", address) }
	}
	l, err := listen(args[0])
	if err != nil {
		return err
	}
	fmt.Println(l.Addr().(*net.TCPAddr).Port)
	go printCauses(l.(*listener.Listener))
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

const listenerIsUp fallback.Cause = "up"

func printCauses(l *listener.Listener) {
	var last fallback.Cause
	for ; ; time.Sleep(50 * time.Millisecond) {
		now := listenerIsUp
		if reason := l.Reason(); reason != nil {
			now = reason.Cause
		}
		if now != last {
			fmt.Println(now)
		}
		last = now
	}
}

// awaitCause passes over the causes that come on the way.
func (p *process) awaitCause(want fallback.Cause) {
	for got := p.line(); got != string(want); got = p.line() {
		p.t.Log("the listener's cause is", got)
	}
}

// startReportingServer runs the server under the programs that wrap it.
func startReportingServer(t *testing.T, wrappers, address string) *process {
	self, err := os.Executable()
	require.NoError(t, err)
	return start(t, []string{roleVariable + "=reporting server"}, "env", append(strings.Fields(wrappers), self, address)...)
}

func TestKernelListenerComesBackWhereItWas(t *testing.T) {
	needKernel(t)
	inAnEmptyNamespace := startReportingServer(t, "unshare --net", testbed.IPv4+":0")
	onALowPort, onALowWildcard := startReportingServer(t, "", testbed.IPv4+":82"), startReportingServer(t, "", ":83")
	servers, addresses := []*process{inAnEmptyNamespace, onALowWildcard, onALowPort}, map[*process]string{}
	for _, server := range servers {
		addresses[server] = testbed.IPv4 + ":" + server.line()
		require.EqualValues(t, listenerIsUp, server.line())
		requireEcho(t, softRoCE.connect(t, addresses[server]))
	}

	func() {
		run(t, deleteFirstDevice)
		defer run(t, "chmod -R a+rw /dev/infiniband")
		defer run(t, addFirstDevice)
		for _, server := range servers {
			server.awaitCause(fallback.NoDevice)
		}
	}()
	for _, server := range servers[:2] {
		server.awaitCause(listenerIsUp)
		requireEcho(t, softRoCE.connect(t, addresses[server]))
	}
	onALowPort.awaitCause(fallback.LowPort) // the kernel took its id with the device
}

func TestKernelListenerSaysThatMemlockIsTooLow(t *testing.T) {
	needKernel(t)
	server := startReportingServer(t, "prlimit --memlock=65536 setpriv --reuid 65534", testbed.IPv4+":0")
	_, err := softRoCE.dial(bounded(t), "tcp", testbed.IPv4+":"+server.line())
	requireDialCause(t, fallback.PeerMemlock, err)
	assert.EqualValues(t, fallback.Memlock, server.line())
}

// Soft-RoCE fails the queue pair that carries handshakes when it cannot send.
func TestKernelListenerSaysThatItsDeviceIsStuck(t *testing.T) {
	addSpareDevice(t)
	run(t, "ip link set spare up")
	run(t, "ip address add 198.18.1.1/24 dev spare")
	l := defaultsOn("198.18.1.1").listener(t).(*listener.Listener)
	awaitReason := func(t *testing.T, want string) {
		eventually(t, func() error {
			if got := fmt.Sprint(l.Reason()); !strings.Contains(got, want) {
				return fmt.Errorf("the reason is %s", got)
			}
			return nil
		})
	}
	awaitReason(t, "<nil>")
	t.Run("a request meets a link that is down", func(t *testing.T) {
		outgoing, _ := resolveRaw(t, openManager(t), netip.MustParseAddrPort("198.18.1.7:1")) // the interface needs no ARP
		run(t, "ip link set spare down")
		require.NoError(t, outgoing.Request(nil))
		awaitReason(t, "no port is active")
		run(t, "ip link set spare up")
	})
	// Linux 6.1 stops only the queue pair's requester, and goes on reporting RTS.
	if !strings.HasPrefix(run(t, "uname -r"), "6.1.") {
		awaitReason(t, "queue pair for handshakes")
	}
	run(t, "rdma link delete rxe1")
	awaitReason(t, "no RDMA device")
	run(t, "rdma link add rxe1 type rxe netdev spare")
	awaitReason(t, "<nil>")
	softRoCE.connect(t, l.Addr().String())
}

func TestKernelSelfTestPassesOverAVLANThatIsDown(t *testing.T) {
	addSpareDevice(t)
	for _, command := range []string{
		"ip link set spare up", "ip link add link spare name spare.5 up type vlan id 5",
		"ip address add 198.18.5.1/24 dev spare.5", "ip address add 198.18.1.1/24 dev spare", "ip link set spare.5 down",
	} {
		run(t, command)
	}
	device, err := verbs.Host{}.Open("rxe1")
	require.NoError(t, err)
	defer device.Close()
	gids, err := device.GIDs(1)
	require.NoError(t, err)
	first := slices.IndexFunc(gids, func(entry verbs.GIDEntry) bool { return netip.AddrFrom16(entry.GID).Is4In6() })
	require.Equal(t, "::ffff:198.18.5.1", gids[first].GID.String(), "the VLAN's address should come first")
	require.NoError(t, device.SelfTest(bounded(t)))
}
