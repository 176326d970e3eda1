//go:build linux

package integration

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// These tests log pauses and do not judge them, since an emulated guest's time is noisy.

// The carriers, as in EchoReport.
const (
	firstDevice, secondDevice = "rdma " + testbed.Device, "rdma rxe1"
	pathFailed, pathMTU       = "tcp path-failed", "tcp path-mtu"
)

// A cableLoad is 64 connections between two unprivileged processes with default settings, and
// one of package net beside them.
type cableLoad struct {
	lane
	t        *testing.T
	dialler  agent
	listener victim
	request  EchoRequest
}

// easyPace lets a guest's one core carry several loads.
const easyPace = 2 * time.Second

func (l lane) startLoad(t *testing.T, listenOn string, rest time.Duration) *cableLoad {
	d := &cableLoad{lane: l, t: t, dialler: localAgent(t, 0), listener: newVictim(t, l.far)}
	for _, end := range d.ends() {
		end.dropRoot(t, 8<<20)
	}
	listen := func(service string) string {
		var port string
		d.call(d.listener.agent, service+".Listen", net.JoinHostPort(listenOn, "0"), &port)
		return net.JoinHostPort(l.farHost, port)
	}
	d.call(d.dialler, tcpEcho+".Dial", EchoRequest{listen(tcpEcho), 1, rest / 4}, nil)
	d.request = EchoRequest{listen(libraryEcho), 64, rest}
	d.call(d.dialler, libraryEcho+".Dial", d.request, nil)
	d.awaitEchoes()
	return d
}

func (d *cableLoad) ends() []agent { return []agent{d.dialler, d.listener.agent} }

func (d *cableLoad) call(end agent, method string, request, reply any) {
	d.t.Helper()
	require.NoError(d.t, inBackground(func() error { return end.Control.Call(method, request, reply) })(), method)
}

func (d *cableLoad) report(end agent, service string) (report EchoReport) {
	d.t.Helper()
	d.call(end, service+".Report", struct{}{}, &report)
	return report
}

// await requires that no connection fails meanwhile. It asks seldom, since that is load too.
func (d *cableLoad) await(end agent, service, what string, limit time.Duration, done func(EchoReport) bool) {
	d.t.Helper()
	for giveUp := time.Now().Add(limit); ; time.Sleep(300 * time.Millisecond) {
		report := d.report(end, service)
		require.Empty(d.t, report.Failures[:min(1, len(report.Failures))], "waiting for %s\n%s", what, report.Log)
		if done(report) {
			return
		}
		if time.Now().After(giveUp) {
			const show = "rdma resource show qp"
			require.Failf(d.t, "still waiting for "+what, "%+v\nnear:\n%sfar:\n%s", report, run(d.t, show), d.far.run(d.t, show))
		}
	}
}

// awaitEchoes returns when every connection has carried new bytes both ways.
func (d *cableLoad) awaitEchoes() {
	d.t.Helper()
	const longestBackOff = 2 * time.Minute // TCP's
	since := time.Now()
	for _, service := range []string{libraryEcho, tcpEcho} {
		d.await(d.dialler, service, "echoes", longestBackOff, func(r EchoReport) bool { return r.Through.After(since) })
	}
}

// movesTo waits until both ends have all connections on a carrier, and those work.
func (d *cableLoad) movesTo(carrier string) {
	d.t.Helper()
	since := time.Now()
	for _, end := range d.ends() {
		d.await(end, libraryEcho, carrier, patience/2, func(r EchoReport) bool { return slices.Equal(r.Carriers, []string{carrier}) })
	}
	d.logPauses(fmt.Sprintf("on %s after %v", carrier, time.Since(since).Round(100*time.Millisecond)))
}

func (d *cableLoad) logPauses(when string) {
	d.t.Helper()
	d.awaitEchoes()
	var ours, tcp time.Duration
	d.call(d.dialler, libraryEcho+".Pause", struct{}{}, &ours)
	d.call(d.dialler, tcpEcho+".Pause", struct{}{}, &tcp)
	d.t.Logf("%s: the longest pause was %v, and TCP's %v", when, ours.Round(10*time.Millisecond), tcp.Round(10*time.Millisecond))
}

func (d *cableLoad) dialAnother() {
	d.call(d.dialler, libraryEcho+".Dial", EchoRequest{d.request.Address, 1, d.request.Rest}, nil)
}

// finish requires that all ends in good order, on RDMA, after one of these numbers of moves to TCP.
func (d *cableLoad) finish(failovers ...int) {
	d.t.Helper()
	d.call(d.dialler, libraryEcho+".Finish", struct{}{}, nil)
	for _, end := range d.ends() {
		report := d.report(end, libraryEcho)
		d.t.Logf("moves to TCP: %d\n%s", report.Failovers, report.Log)
		assert.Empty(d.t, report.Failures)
		assert.Contains(d.t, failovers, report.Failovers)
		assert.Equal(d.t, report.Failovers, report.Failbacks)
	}
}

type loadTest struct {
	name string
	run  func(*cableLoad)
}

// runUnderLoads is runOnLanes, with all loads started before the first fault.
func runUnderLoads(t *testing.T, tests ...loadTest) {
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			l := newLane(t, far)
			d := l.startLoad(t, l.farHost, easyPace)
			t.Parallel()
			d.movesTo(firstDevice)
			test.run(d)
		})
	}
}

func TestCableFailover(t *testing.T) {
	runUnderLoads(t,
		loadTest{"RoCE is dropped both ways", func(d *cableLoad) { d.roceIsDropped(run, d.far.run) }},
		loadTest{"killed peer", (*cableLoad).killedPeer},
	)
}

func TestCableFullFailoverOfPaths(t *testing.T) {
	needFullRun(t)
	runUnderLoads(t,
		loadTest{"RoCE is dropped toward the listener", func(d *cableLoad) { d.roceIsDropped(d.far.run) }},
		loadTest{"RoCE is dropped toward the dialler", func(d *cableLoad) { d.roceIsDropped(run) }},
		loadTest{"the control connection is reset", (*cableLoad).controlIsReset},
		loadTest{"all is lost for a minute", (*cableLoad).allIsLost},
		loadTest{"the peer is stopped for a minute", (*cableLoad).stoppedPeer},
	)
}

func (d *cableLoad) roceIsDropped(at ...shell) {
	var restores []func()
	for _, guest := range at {
		restores = append(restores, d.dropArriving(d.t, guest, roceOnly))
	}
	over := time.After(15 * time.Second)
	d.movesTo(pathFailed)
	d.dialAnother()
	<-over
	for _, restore := range restores {
		restore()
	}
	d.movesTo(firstDevice)
	d.finish(1)
}

func (d *cableLoad) killedPeer() {
	since := time.Now()
	d.listener.send(syscall.SIGKILL)
	var failures []string
	eventually(d.t, func() error {
		time.Sleep(200 * time.Millisecond)
		if failures = d.report(d.dialler, libraryEcho).Failures; len(failures) < d.request.Connections {
			return fmt.Errorf("only %d connections have failed", len(failures))
		}
		return nil
	})
	d.t.Logf("with rests of up to %v, all knew after %v: %s", d.request.Rest, time.Since(since).Round(100*time.Millisecond), failures[0])
	for _, failure := range failures {
		assert.Contains(d.t, failure, syscall.ECONNRESET.Error())
	}
	assert.Zero(d.t, d.report(d.dialler, libraryEcho).Failovers)
}

// Each reset finds a new connection, and the move shows that the last is in use.
func (d *cableLoad) controlIsReset() {
	_, service, _ := net.SplitHostPort(d.request.Address)
	port, _ := strconv.Atoi(service)
	for _, end := range d.ends() {
		var count int
		d.call(end, libraryEcho+".ResetTCP", port, &count)
		require.Equal(d.t, 1, count)
		time.Sleep(5 * time.Second) // the dialler gives a proof 4 s
		d.movesTo(firstDevice)
	}
	d.roceIsDropped(d.far.run)
}

func (d *cableLoad) allIsLost() {
	near, far := d.dropArriving(d.t, run, everyPacket), d.dropAtFarEnd(d.t, everyPacket)
	time.Sleep(time.Minute)
	near()
	far()
	d.awaitEchoes()
	d.movesTo(firstDevice)
	d.finish(1)
}

func (d *cableLoad) stoppedPeer() {
	resume := d.listener.stop(d.t)
	time.Sleep(time.Minute)
	resume()
	d.movesTo(firstDevice)
	d.finish(0)
}

// loadAlone is for faults that all lanes would feel.
func loadAlone(t *testing.T, far agent) *cableLoad {
	l := newLane(t, far)
	d := l.startLoad(t, l.farHost, easyPace/2)
	d.movesTo(firstDevice)
	return d
}

func TestCableFullFailoverIsNotCausedByLoad(t *testing.T) {
	needFullRun(t)
	l := newLane(t, farAgent(t))
	d := l.startLoad(t, l.farHost, 0)
	time.Sleep(20 * time.Second)
	d.movesTo(firstDevice)
	d.finish(0)
}

func TestCableFullFailoverOfUnequalMTUs(t *testing.T) {
	needFullRun(t)
	l := newLane(t, farAgent(t))
	l.far.run(t, "ip link set "+l.name+" mtu 1500")
	restore := l.dropAtFarEnd(t, largeUDP...)
	d := l.startLoad(t, l.farHost, easyPace/2)
	d.movesTo(pathMTU)
	restore()
	l.far.run(t, "ip link set "+l.name+" mtu 4200")
	d.movesTo(firstDevice)
	d.finish(1)
}

func TestCableFullFailoverOfDevices(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for name, guest := range map[string]shell{"the dialler's goes": run, "the listener's goes": far.run} {
		t.Run(name, func(t *testing.T) {
			d := loadAlone(t, far)
			guest(t, deleteFirstDevice)
			func() {
				defer guest(t, addFirstDevice) // other tests need it
				d.movesTo(pathFailed)
				d.dialAnother()
				time.Sleep(3 * time.Second) // for a search that finds nothing
			}()
			d.movesTo(firstDevice)
			d.finish(1)
		})
	}
	t.Run("one of two fails", func(t *testing.T) {
		run(t, addSecondDevice)
		undoAtEnd(t, deleteSecondDevice)
		far.run(t, addSecondDevice)
		d := newLane(t, far).startLoad(t, "", easyPace/2)
		d.movesTo(firstDevice)
		restore := d.dropAtFarEnd(t, roceOnly)
		func() {
			defer far.run(t, deleteSecondDevice)
			d.movesTo(secondDevice)
			restore()
		}()
		d.movesTo(firstDevice)
		d.finish(2)
	})
}

// Soft-RoCE fails any queue pair that sends while its link is down, even the kernel's for
// handshakes. So the way back depends on our sending no disconnect meanwhile.
func TestCableFullFailoverOfInterfaces(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for _, test := range []struct {
		name         string
		guest        shell
		change, undo string
	}{
		{"the dialler's link is down", run, "ip link set LANE down", "ip link set LANE up"},
		{"the listener's link is down", far.run, "ip link set LANE down", "ip link set LANE up"},
		{"the dialler's address goes", run, "ip address delete NEAR/24 dev LANE", "ip address add NEAR/24 dev LANE"},
		{"the listener's address goes", far.run, "ip address delete FAR/24 dev LANE", "ip address add FAR/24 dev LANE"},
		{"another address comes", far.run, "ip address add FAR0/24 dev LANE", "ip address delete FAR0/24 dev LANE"},
		{"the route goes", run, "ip route add unreachable FAR", "ip route delete unreachable FAR"},
		{"the neighbour is wrong", run, "ip neighbour replace FAR dev LANE lladdr 02:00:00:00:00:01", "ip neighbour delete FAR dev LANE"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := loadAlone(t, far)
			test.guest(t, d.expand(test.change))
			time.Sleep(time.Second)
			test.guest(t, d.expand(test.undo))
			d.logPauses("after a second of that")
			d.movesTo(firstDevice)
			d.finish(0, 1, 2)
		})
	}
}

// Each guest's device is on a bond of the cable and a dead end. Lanes cannot be its slaves: the
// kernel would look for their tag in each handshake, and Soft-RoCE does not report it.
func TestCableFullFailoverOfBonds(t *testing.T) {
	needFullRun(t)
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	const cable = testbed.Interface
	bond := lane{"bonded", "10.1.0.1", "10.1.0.2", far}
	for host, guest := range map[string]shell{bond.nearHost: run, bond.farHost: far.run} {
		for _, step := range []struct{ do, undo string }{
			{deleteFirstDevice, addFirstDevice},
			{"ip link set " + cable + " down", "ip link set " + cable + " up"},
			{"ip link add nowhere type dummy", "ip link delete nowhere"},
			{"ip link add bonded up mtu 4200 type bond mode active-backup miimon 100", "ip link delete bonded"},
			{"ip link set " + cable + " master bonded", "ip link set " + cable + " nomaster"},
			{"ip link set nowhere master bonded", "ip link set nowhere nomaster"},
			{"ip address add " + host + "/24 dev bonded", "ip address flush dev bonded"},
			{"rdma link add rxe1 type rxe netdev bonded", deleteSecondDevice},
		} {
			guest(t, step.do)
			defer guest(t, step.undo)
		}
	}
	d := bond.startLoad(t, bond.farHost, easyPace/2)
	d.movesTo(secondDevice)
	for _, guest := range []shell{run, far.run} {
		guest(t, "ip link set bonded type bond active_slave nowhere")
		time.Sleep(time.Second)
		guest(t, "ip link set bonded type bond active_slave "+cable)
		d.logPauses("after a second on the other slave")
		d.movesTo(secondDevice)
	}
	d.finish(0, 1, 2)
}
