package integration

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Each test breaks something, reads the doctor's cure, and runs it as printed.

// guestShell makes up for what a guest lacks: sudo, and an index of its modules.
const guestShell = `set -e
sudo() { "$@"; }
modprobe() { [ -d /sys/module/$1 ] || insmod ` + testbed.ModuleDir + `/*$1*; }
`

const doctorAsNobody = "exec setpriv --reuid 65534 --regid 65534 --clear-groups rconn doctor -json "

// A diagnosis is the output of `rconn doctor -json`, as far as these tests read it.
type diagnosis struct {
	status   int
	output   string
	host     hostReport
	peer     peerReport
	problems []problemReport
}

type hostReport struct {
	Memlock struct{ Unlimited bool }
	Devices []struct {
		Interfaces []string
		SelfTest   string `json:"self_test"`
		Ports      []struct {
			MTU  int
			GIDs []string
		}
	}
}

type peerReport struct {
	Route struct {
		Device  string
		PeerMTU int `json:"peer_mtu"`
	}
	Tries   []struct{ Transport, Error string }
	Message *messageReport `json:"large_message"`
}

type messageReport struct {
	Arrived, Lost int
	Error         string
}

type problemReport struct {
	Cause, Text string
	Cure        struct{ Shell string }
}

func diagnosisOf(t *testing.T, status int, output string) diagnosis {
	d := diagnosis{status: status, output: output}
	for line := range strings.Lines(output) {
		switch {
		case strings.HasPrefix(line, `{"event":"host`):
			require.NoError(t, json.Unmarshal([]byte(line), &d.host))
		case strings.HasPrefix(line, `{"event":"peer`):
			require.NoError(t, json.Unmarshal([]byte(line), &d.peer))
		case strings.HasPrefix(line, `{"event":"problem`):
			var problem problemReport
			require.NoError(t, json.Unmarshal([]byte(line), &problem))
			d.problems = append(d.problems, problem)
		}
	}
	return d
}

// consult runs a script as root, and then the doctor as nobody in the same shell.
func consult(t *testing.T, script, args string) diagnosis {
	shell := exec.CommandContext(bounded(t), "sh", "-c", guestShell+script+"\n"+doctorAsNobody+args)
	output, _ := shell.CombinedOutput() // the status says more
	return diagnosisOf(t, shell.ProcessState.ExitCode(), string(output))
}

// finds requires this one cause, and returns its cure.
func (d diagnosis) finds(t *testing.T, status int, cause string) (cure string) {
	t.Helper()
	require.Equal(t, status, d.status, d.output)
	require.Len(t, d.problems, 1, d.output)
	problem := d.problems[0]
	require.Equal(t, cause, problem.Cause, d.output)
	t.Logf("%s: %s: %s", cause, problem.Text, problem.Cure.Shell)
	return problem.Cure.Shell
}

func (d diagnosis) isHealthy(t *testing.T) {
	t.Helper()
	require.Zero(t, d.status, d.output)
	require.Empty(t, d.problems, d.output)
	require.Equal(t, "passed", d.host.Devices[0].SelfTest, d.output)
}

const onThisHost, towardsThePeer = 3, 1

func TestKernelDoctorCuresTheHost(t *testing.T) {
	needKernel(t)
	// Connections of earlier tests keep the module in use for a while.
	eventually(t, func() error {
		rdma.HostOf(t.Context()).CloseIfIdle()
		return exec.CommandContext(bounded(t), "rmmod", "rdma_ucm").Run()
	})

	// Each step applies the last cure. That it worked shows in the next fault being the only one.
	cure := ""
	for _, step := range []struct {
		fault string
		cause string
	}{
		{"", "no-module"},
		{"rm /dev/infiniband/rdma_cm", "no-node"},
		{"export RCONN_TRANSPORTS=tcp", "settings"},
		{"export RCONN_TRANSPORTS=rdma,pigeon", "settings"},
		{"export RCONN_RSOCKETS=perhaps", "settings"},
		{"export RCONN_RSOCKETS_FORK=1", "settings"},
		{"export RCONN_LOG=loud", "settings"},
		{"chmod 600 /dev/infiniband/rdma_cm", "no-permission"},
		{"rdma link delete " + testbed.Device, "no-device"},
		{"chmod 600 /dev/infiniband/uverbs*", "no-permission"},
		{"ip link set " + testbed.Interface + " down", "link-down"},
	} {
		cure = consult(t, cure+"\n"+step.fault, "").finds(t, onThisHost, step.cause)
	}
	// Whether the link's going down also wrecks the device depends on the kernel.
	if up := consult(t, cure, ""); up.status != 0 {
		cure = up.finds(t, onThisHost, "device-stuck")
	}
	const lowLimit = "ulimit -l 64\n"
	cure = consult(t, cure+"\n"+lowLimit, "").finds(t, onThisHost, "memlock")
	cured := consult(t, lowLimit+cure, "")
	cured.isHealthy(t)
	assert.True(t, cured.host.Memlock.Unlimited)
	device := cured.host.Devices[0]
	assert.Equal(t, []string{testbed.Interface}, device.Interfaces)
	assert.Equal(t, 4096, device.Ports[0].MTU)
	assert.Contains(t, device.Ports[0].GIDs, "::ffff:"+testbed.IPv4)
	requireSurvival(t, startFlow(t, localAgent(t, 0).listener(t, testbed.IPv4+":0", rconn.RDMA), rconn.RDMA))
}

func TestKernelDoctorExaminesACServer(t *testing.T) {
	needKernel(t)
	const port = "7493"
	startProgram(t, "rstream", "-b", testbed.IPv4, "-p", port)
	awaitListener(t, port)
	report := run(t, "rconn doctor -timeout 30s "+testbed.IPv4+":"+port)
	t.Log("\n" + report)
	assert.Contains(t, report, "4096 bytes arrived")
	assert.Contains(t, report, "RDMA works.")
}

func TestKernelDoctorCuresAnUnprovenPeer(t *testing.T) {
	needKernel(t)
	address := softRoCE.listener(t).Addr().String()
	packageNet.listenerAt(t, address)
	cure := consult(t, "", "-timeout 30s "+address).finds(t, towardsThePeer, "peer-unproven")
	cured := consult(t, cure, "-timeout 30s "+address)
	cured.isHealthy(t)
	assert.Greater(t, cured.peer.Message.Arrived, 2048, "the probe works on a trunk")
}

// The kernel's rules for routes see TCP's ports, and give Soft-RoCE's packets a pass.
func TestKernelDoctorFindsABlockedTCPPort(t *testing.T) {
	needKernel(t)
	address := defaultRoCE.listener(t).Addr()
	for _, command := range []string{
		"ip rule add priority 10 ipproto 6 dport " + portOf(address) + " prohibit",
		"ip rule add priority 20 table local", "ip rule delete priority 0",
	} {
		run(t, command)
	}
	for _, command := range []string{"ip rule delete priority 10", "ip rule delete priority 20", "ip rule add priority 0 table local"} {
		undoAtEnd(t, command)
	}
	consult(t, "", "-timeout 30s "+address.String()).finds(t, towardsThePeer, "no-tcp")
}

// The listener's TCP port is one that nobody dials, as behind a NAT.
func TestKernelDoctorFindsTCPElsewhere(t *testing.T) {
	needKernel(t)
	address := packageNet.listenerAt(t, testbed.IPv4+":0").Addr().String()
	l, err := rdma.Transport{Family: rdma.RoCEAndInfiniBand}.Listen(bounded(t), address, transport.ListenOptions{
		Options: transport.Options{Network: "tcp", WithTCP: true}, RDMAChanged: func(*fallback.Reason) {},
		Control: control.NewPort(t.Context(), nil, nil), // no connection comes to it
	})
	require.NoError(t, err)
	closeAtEnd(t, l)
	consult(t, "", "-timeout 30s "+address).finds(t, towardsThePeer, "tcp-elsewhere")
}

func TestKernelBenchComparesTransports(t *testing.T) {
	needKernel(t)
	server := startProgram(t, "rconn", "bench", "-json", "-l", testbed.IPv4+":0")
	report := run(t, "rconn bench -timeout 30s -sizes 64,64k -conns 2 -duration 20ms "+listeningAddress(t, server))
	t.Log("\n" + report)
	for _, name := range []rconn.Transport{rconn.RDMA, rconn.SHM, rconn.QUIC, rconn.TCP} {
		assert.Regexp(t, fmt.Sprintf(`64KiB +2  %s +[1-9].*B/s( +[1-9]\S*s\+[1-9]\S*s){2}\n`, name), report)
	}
	assert.Regexp(t, `shared  rdma +[1-9].*s\n +dedicated  rdma +[1-9].*s\n`, report)
	require.NoError(t, server.cmd.Process.Signal(os.Interrupt))
	assert.Empty(t, server.finish())
}

// The plain cable starts with no device at either end.
func TestCableDoctorLeadsToAWorkingPeer(t *testing.T) {
	far := farAgent(t)
	address := testbed.PeerPlainIPv4 + ":7494"
	const patient, brisk = "-timeout 30s ", "-timeout 2s "
	onFar := func(cure string) {
		for command := range strings.SplitSeq(cure, " && ") {
			if command = strings.TrimPrefix(command, "sudo "); !strings.HasPrefix(command, "modprobe ") { // all are loaded
				far.run(t, command)
			}
		}
	}

	cure := consult(t, "", patient+address).finds(t, towardsThePeer, "no-route")
	defer run(t, deleteSecondDevice)
	cure = consult(t, cure, brisk+address).finds(t, towardsThePeer, "peer-no-rdma")

	err := far.Control.Call("Guest.Run", cure+" -json", new(string))
	require.ErrorContains(t, err, fmt.Sprint("exit status ", towardsThePeer))
	onFar(diagnosisOf(t, towardsThePeer, err.Error()).finds(t, towardsThePeer, "no-route"))
	defer far.run(t, deleteSecondDevice)
	cure = consult(t, "", patient+address).finds(t, towardsThePeer, "peer-no-listener")

	const pidFile = "/tmp/doctor-server.pid"
	ended := inBackground(func() error {
		return far.Control.Call("Guest.Run", "start-stop-daemon --start --make-pidfile --pidfile "+pidFile+
			" --startas "+testbed.BinDir+"/"+strings.Replace(cure, " ", " -- ", 1), new(string))
	})
	eventually(t, func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	cured := consult(t, "", patient+address)
	cured.isHealthy(t)
	assert.Equal(t, "rxe1", cured.peer.Route.Device)
	for _, try := range cured.peer.Tries {
		assert.Empty(t, try.Error, try.Transport)
	}
	far.run(t, "start-stop-daemon --stop --pidfile "+pidFile)
	require.NoError(t, ended())
}

func TestCableDoctorCuresUnequalMTUs(t *testing.T) {
	far := farAgent(t)
	l := newLane(t, far)
	address := far.listener(t, l.anyPort()).Addr().String()
	far.run(t, "ip link set "+l.name+" mtu 1500")

	// A virtual adapter takes in frames beyond its MTU, so only TCP's hint shows.
	lenient := consult(t, "", "-timeout 30s "+address)
	hinted := lenient.finds(t, towardsThePeer, "mtu")
	assert.Equal(t, 1500, lenient.peer.Route.PeerMTU)
	assert.Zero(t, lenient.peer.Message.Lost)

	// A switch drops them.
	far.run(t, "ip link set "+l.name+" mtu 4200")
	l.dropAtFarEnd(t, largeUDP...)
	strict := consult(t, "", "-timeout 4s "+address)
	cure := strict.finds(t, towardsThePeer, "mtu")
	assert.Equal(t, &messageReport{Arrived: 1024, Lost: 2048}, strict.peer.Message)
	assert.Equal(t, hinted, cure)

	far.run(t, "ip link set "+l.name+" mtu 1500")
	consult(t, cure, "-timeout 30s "+address).isHealthy(t)
	requireSurvival(t, l.flows(t, far)...)
}

func TestCableDoctorFindsAPathThatKeepsFailing(t *testing.T) {
	far := farAgent(t)
	l := newLane(t, far)
	server := far.listener(t, l.anyPort())
	// The handshake is over before the first loss.
	far.run(t, l.expand("tc filter add dev LANE ingress protocol ip u32 "+roceOnly+" action pass random determ drop 30"))
	cure := consult(t, "", "-timeout 30s "+server.Addr().String()).finds(t, towardsThePeer, "path-failed")
	requireEOF(t, softRoCE.accept(t, server))

	far.run(t, l.expand("tc filter delete dev LANE ingress"))
	cured := consult(t, cure, "-timeout 30s "+server.Addr().String())
	cured.isHealthy(t)
	assert.Contains(t, cured.output, "completer_retry_err", "the cure shows the device's counters")
}
