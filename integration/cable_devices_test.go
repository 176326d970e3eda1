//go:build linux

package integration

import (
	"fmt"
	"net"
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

// These tests add and remove devices, which all lanes would feel.

const (
	addFirstDevice     = "rdma link add " + testbed.Device + " type rxe netdev " + testbed.Interface
	deleteFirstDevice  = "rdma link delete " + testbed.Device
	addSecondDevice    = "rdma link add rxe1 type rxe netdev " + testbed.PlainInterface
	deleteSecondDevice = "rdma link delete rxe1"
)

func awaitCause(t *testing.T, l *remote.Listener, want fallback.Cause) {
	t.Helper()
	eventually(t, func() error {
		cause, err := l.Cause()
		require.NoError(t, err)
		if cause != want {
			return fmt.Errorf("the listener's cause is %q, not %q", cause, want)
		}
		return nil
	})
}

// A change to a bond does this to an adapter.
func TestCableDeviceGoesAndComesBack(t *testing.T) {
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	l := newLane(t, far)
	bound, wildcard := far.listener(t, l.anyPort(), rconn.RDMA, rconn.QUIC, rconn.TCP), l.at(far.listener(t, ":0"))
	doomed, tcp, quic := startFlow(t, bound, rconn.RDMA), startFlow(t, bound, rconn.TCP), startFlow(t, bound, rconn.QUIC)

	since := time.Now()
	far.run(t, deleteFirstDevice) // it returns once every process has let go
	t.Logf("the removal took %v", time.Since(since).Round(100*time.Millisecond))
	requireAllToNotice(t, []*echoFlow{doomed}, since)

	awaitCause(t, bound, fallback.NoDevice)
	late := far.listener(t, l.anyPort())
	awaitCause(t, late, fallback.NoDevice)
	home := defaultsOn(l.nearHost).listener(t)
	fromFar, err := far.Dial(remote.Options{}, "tcp", home.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, fallback.NoDevice, fromFar.Cause())
	requireSurvival(t, flowOver(t, acceptFrom(t, home, fromFar), fromFar))

	far.run(t, addFirstDevice)
	flows := []*echoFlow{tcp, quic}
	for _, server := range []*remote.Listener{bound, late} {
		awaitCause(t, server, "")
		flows = append(flows, startFlow(t, server, rconn.RDMA))
	}
	requireSurvival(t, append(flows, startFlow(t, wildcard, rconn.RDMA))...)
}

// A listenerAt is a wildcard listener, as reached by one address.
type listenerAt struct {
	*remote.Listener
	host string
}

func (l listenerAt) Addr() net.Addr {
	return &net.TCPAddr{IP: net.ParseIP(l.host), Port: l.Listener.Addr().(*net.TCPAddr).Port}
}

func (l lane) at(wildcard *remote.Listener) listenerAt { return listenerAt{wildcard, l.farHost} }

// deviceOf asks the kernel which device carries a connection that this guest has dialled.
// A stream's own port is not the kernel's to know.
func deviceOf(t *testing.T, conn net.Conn) string {
	ids := run(t, "rdma resource show cm_id")
	listener := strings.NewReplacer("[", "", "]", "").Replace(conn.RemoteAddr().String())
	for line := range strings.Lines(ids) {
		if strings.Contains(line, "dst-addr "+listener+" ") {
			device, _, _ := strings.Cut(strings.Fields(line)[1], "/")
			return device
		}
	}
	require.Failf(t, "no such connection", "%v is not in\n%s", conn.RemoteAddr(), ids)
	return ""
}

func TestCableFullRouteChoosesTheDevice(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	server := far.listener(t, ":0")
	second := listenerAt{server, testbed.PeerPlainIPv4}

	withoutRoute := fallBack(t, second, fallback.NoRoute)
	run(t, addSecondDevice)
	withoutPeer := fallBack(t, second, fallback.PeerSilent)
	far.run(t, addSecondDevice)
	defer far.run(t, deleteSecondDevice)
	doomed := awaitDefaultsOnRDMA(t, second)
	assert.Equal(t, "rxe1", deviceOf(t, doomed.conn))

	spared := []*echoFlow{withoutRoute, withoutPeer}
	for _, host := range []string{testbed.PeerIPv4, testbed.PeerIPv6, newLane(t, far).farHost} {
		f := startFlow(t, listenerAt{server, host}, rconn.RDMA)
		assert.Equal(t, testbed.Device, deviceOf(t, f.conn))
		spared = append(spared, f)
	}

	since := time.Now()
	run(t, deleteSecondDevice)
	requireAllToNotice(t, []*echoFlow{doomed}, since)
	requireSurvival(t, append(spared, fallBack(t, second, fallback.NoRoute))...)
}

// Soft-RoCE fails any queue pair that sends while its own host has no route, even
// the kernel's, which carries every handshake. So these run one at a time, and each
// leaves new devices behind.
func TestCableFullLostRoutes(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for _, test := range []laneTest{
		{"interface down for a second", lane.interfaceDownForASecond},
		{"interface down for good", lane.interfaceDownForGood},
		{"an address goes", lane.addressGoes},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(newLane(t, far), t) })
		for _, command := range []string{deleteFirstDevice, addFirstDevice} {
			run(t, command)
			far.run(t, command)
		}
	}
}

func (l lane) interfaceDownForASecond(t *testing.T) {
	flows, server := l.busyAndIdleFlows(t, l.far), l.far.listener(t, l.anyPort())
	run(t, "ip link set "+l.name+" down")
	time.Sleep(time.Second)
	run(t, "ip link set "+l.name+" up")
	requireQUICToSurvive(t, flows)

	conn, err := rconn.DialContext(bounded(t), "tcp", server.Addr().String())
	require.NoError(t, err, "one transport or the other must work")
	t.Log("the next dial got", transportOf(conn))
	requireSurvival(t, flowOver(t, network{transport: transportOf(conn)}.adopt(t, conn, nil), acceptFrom(t, server, conn)))
}

func requireAllToNotice(t *testing.T, flows []*echoFlow, since time.Time) {
	t.Helper()
	for _, f := range flows {
		f.notices(t, "near", f.near(), since, vanishedLimit)
		f.notices(t, "far", f.far(), since, vanishedLimit)
		f.requireFarPrefix(t)
	}
}

func (l lane) interfaceDownForGood(t *testing.T) {
	flows, since := l.busyAndIdleFlows(t, l.far), time.Now()
	l.far.run(t, "ip link set "+l.name+" down")
	requireAllToNotice(t, flows, since)
	for _, f := range flows {
		assert.ErrorIs(t, f.near().err, syscall.ETIMEDOUT, f.name)
	}
}

func (l lane) addressGoes(t *testing.T) {
	second := l.farHost + "0"
	change := func(verb string) { l.far.run(t, "ip address "+verb+" "+second+"/24 dev "+l.name) }
	change("add")
	spared, server := l.flows(t, l.far), l.far.listener(t, second+":0", rconn.RDMA, rconn.QUIC, rconn.TCP)
	change("delete") // a listener outlasts that
	change("add")
	touched := []*echoFlow{awaitDefaultsOnRDMA(t, server), startFlow(t, server, rconn.QUIC)}

	since := time.Now()
	change("delete")
	requireAllToNotice(t, touched, since)
	requireSurvival(t, spared...)
}
