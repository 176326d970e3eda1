//go:build linux

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// The TestCable tests run in the first of two guests, the near one. They reach
// the far one through agents, over the cable that has no RDMA and no faults.

const agentsAddress = testbed.PeerPlainIPv4 + ":7481"

func init() { roles["second guest"] = serveAgents }

func serveAgents([]string) error {
	l, err := net.Listen("tcp", agentsAddress)
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			go runAgent(conn.(*net.TCPConn)) //nolint:errcheck // tests kill some, and notice any other failure
		}
	}
	return err
}

// farAgent starts a process in the far guest, which ends with the test.
func farAgent(t *testing.T) agent {
	if testbed.Node(os.Getenv(testbed.NodeEnv)) != testbed.First {
		leaveOut(t, "the TestCable tests need two guests; `go run ./integration/check` runs them")
	}
	var control net.Conn
	eventually(t, func() (err error) { // that guest may still be booting
		control, err = net.Dial("tcp", agentsAddress)
		return err
	})
	return newAgent(t, control)
}

// A victim is a far process that can be stopped or killed.
type victim struct {
	agent
	send func(syscall.Signal)
}

func newVictim(t *testing.T, far agent) victim {
	v := farAgent(t)
	pid := v.pid(t)
	return victim{v, func(signal syscall.Signal) { far.signal(t, pid, signal) }}
}

func (v victim) stop(t *testing.T) (resume func()) {
	v.send(syscall.SIGSTOP)
	stopped := true
	resume = func() {
		if stopped {
			stopped = false
			v.send(syscall.SIGCONT)
		}
	}
	t.Cleanup(resume)
	return resume
}

// A lane is a VLAN on the RDMA cable. A fault on one lane leaves the others
// alone, so tests that mostly wait can do so together.
type lane struct {
	name              string
	nearHost, farHost string
	far               agent
}

var lanes atomic.Int32

// newLane's lane lasts as long as the guests.
func newLane(t *testing.T, far agent) lane {
	id := lanes.Add(1)
	require.Less(t, id, int32(256), "out of subnets")
	l := lane{fmt.Sprint("lane", id), fmt.Sprintf("10.0.%d.1", id), fmt.Sprintf("10.0.%d.2", id), far}
	link := fmt.Sprintf("ip link add link %s name %s up type vlan id %d", testbed.Interface, l.name, id)
	for host, guest := range map[string]shell{l.nearHost: run, l.farHost: far.run} {
		guest(t, link)
		guest(t, "ip address add "+host+"/24 dev "+l.name)
		// Now, because an interface refuses packets while it gets a qdisc. Soft-RoCE fails any
		// queue pair that sends just then, even the kernel's, which all lanes need for handshakes.
		guest(t, "tc qdisc add dev "+l.name+" ingress")
		guest(t, "tc qdisc add dev "+l.name+" root netem loss 0%")
	}
	return l
}

func (l lane) anyPort() string { return l.farHost + ":0" }

// impair applies netem's options to both directions.
func (l lane) impair(t *testing.T, options string) {
	command := "tc qdisc replace dev " + l.name + " root netem " + options
	run(t, command)
	l.far.run(t, command)
}

// A shell runs a command in one of the guests.
type shell func(t testing.TB, commandLine string) (output string)

// expand puts the lane's interface and addresses for LANE, NEAR and FAR.
func (l lane) expand(command string) string {
	return strings.NewReplacer("LANE", l.name, "NEAR", l.nearHost, "FAR", l.farHost).Replace(command)
}

// dropArriving drops the packets that match one of tc-u32's selectors.
func (l lane) dropArriving(t *testing.T, guest shell, selectors ...string) (restore func()) {
	for _, selector := range selectors {
		guest(t, "tc filter add dev "+l.name+" ingress u32 "+selector+" action drop")
	}
	return func() { guest(t, "tc filter delete dev "+l.name+" ingress") }
}

func (l lane) dropAtFarEnd(t *testing.T, selectors ...string) (restore func()) {
	return l.dropArriving(t, l.far.run, selectors...)
}

const (
	everyPacket = "match u32 0 0"
	udpOnly     = "match ip protocol 17 0xff"
	roceOnly    = udpOnly + " match ip dport 4791 0xffff"
)

// largeUDP goes by the IP length: 2 KiB and more.
var largeUDP = []string{udpOnly + " match u16 0x0800 0x0800 at 2", udpOnly + " match u16 0x1000 0x1000 at 2"}

// cut loses every packet in both directions, and tells neither guest. One tc
// process stays for the repair, since starting another could take a second.
func (l lane) cut(t *testing.T) (repair func()) {
	tc := exec.CommandContext(t.Context(), "tc", "-batch", "-")
	tc.Stderr = os.Stderr
	commands, err := tc.StdinPipe()
	require.NoError(t, err)
	answers, err := tc.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, tc.Start())
	t.Cleanup(func() { _ = tc.Wait() }) // the test's context has ended, which kills it

	lines := bufio.NewReader(answers)
	do := func(batch string) {
		// A batch ends at its first error, so the last command's line means success.
		_, err := io.WriteString(commands, l.expand(batch)+"qdisc show dev lo\n")
		require.NoError(t, err)
		require.NoError(t, inBackground(func() error { return failureOf(lines.ReadString('\n')) })())
	}
	do("filter add dev LANE ingress u32 " + everyPacket + " action drop\nqdisc replace dev LANE root netem loss 100%\n")
	return func() { do("qdisc change dev LANE root netem loss 0%\nfilter delete dev LANE ingress\n") }
}

// requireNoQueuePairsLeft looks at both guests once the test and its subtests have ended.
func requireNoQueuePairsLeft(t *testing.T, far agent) {
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		eventually(t, func() error {
			var near string // not with run, whose context has ended
			require.NoError(t, guestService{}.Run("rdma resource show qp", &near))
			if both := near + far.run(t, "rdma resource show qp"); strings.Contains(both, " pid ") {
				return fmt.Errorf("queue pairs are left:\n%s", both)
			}
			return nil
		})
	})
}
