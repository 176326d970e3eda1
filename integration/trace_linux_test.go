package integration

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/trace"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A traceLine is a line of `rconn trace -json`.
type traceLine struct {
	Event           trace.Step
	Time            time.Time
	Connection, PID int
	Process, Device string
	Local, Remote   netip.AddrPort
	QP              verbs.QPNumber
	Reason          string
	Code            int
	Elapsed         time.Duration `json:"elapsed_ns"`
	Delta           time.Duration `json:"delta_ns"`
	PrivateData     string        `json:"private_data"`
	Events, Lost    int
	Gaps            []string
}

// A traceRun is the command, and the events that it has printed.
type traceRun struct {
	*process
	seen []traceLine
}

func startTrace(t *testing.T, options ...string) *traceRun {
	return &traceRun{process: startProgram(t, "rconn", append([]string{"trace", "-json"}, options...)...)}
}

func (r *traceRun) read(t *testing.T) (line traceLine) {
	require.NoError(t, json.Unmarshal([]byte(r.line()), &line))
	return line
}

func (r *traceRun) awaitStart(t *testing.T) {
	require.Equal(t, traceLine{Event: "tracing"}, r.read(t))
}

// await returns the first event of a step that matches, however long ago it came.
func (r *traceRun) await(t *testing.T, step trace.Step, matches func(traceLine) bool) traceLine {
	for i := 0; ; i++ {
		if i == len(r.seen) {
			r.seen = append(r.seen, r.read(t))
		}
		if r.seen[i].Event == step && matches(r.seen[i]) {
			return r.seen[i]
		}
	}
}

func ownedBy(pid int) func(traceLine) bool { return func(l traceLine) bool { return l.PID == pid } }

func onQP(end *rawEnd) func(traceLine) bool {
	return func(l traceLine) bool { return l.QP == end.qp.Number() }
}

func between(local, remote netip.AddrPort) func(traceLine) bool {
	return func(l traceLine) bool { return l.Local == local && l.Remote == remote }
}

// requireSteps checks the whole story of a connection, up to one of its events.
func (r *traceRun) requireSteps(t *testing.T, last traceLine, want ...trace.Step) {
	var steps []trace.Step
	var elapsed time.Duration
	for _, line := range r.seen {
		if line.Connection == last.Connection && line.Elapsed <= last.Elapsed {
			steps, elapsed = append(steps, line.Event), elapsed+line.Delta
			assert.Equal(t, last.PID, line.PID, line)
			assert.Equal(t, elapsed, line.Elapsed, line)
		}
	}
	require.Equal(t, want, steps)
	assert.Positive(t, elapsed)
	assert.Equal(t, testbed.Device, last.Device)
	assert.WithinDuration(t, time.Now(), last.Time, patience)
}

// interrupt presses Ctrl-C, and returns the totals.
func (r *traceRun) interrupt(t *testing.T) traceLine {
	require.NoError(t, r.cmd.Process.Signal(os.Interrupt))
	line := r.read(t)
	for ; line.Event != "totals"; line = r.read(t) {
		r.seen = append(r.seen, line)
	}
	assert.Empty(t, r.finish())
	return line
}

var (
	dialSteps   = []trace.Step{trace.Resolving, trace.AddressResolved, trace.RouteResolved, trace.RequestSent}
	clientSteps = slices.Concat(dialSteps, []trace.Step{trace.ReplyReceived, trace.Established})
	serverSteps = []trace.Step{trace.RequestReceived, trace.ReplySent, trace.Established}
)

func writeOutOfBounds(from, to *rawEnd) {
	from.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte("ab"), Remote: to.memory.Remote(rawMemory - 1)})
	require.Equal(from.t, verbs.RemoteAccessError, from.completion().Status)
}

// The cases share three traces, which are slow to start in an emulated guest.
func TestKernelTrace(t *testing.T) {
	oldClient, oldServer := rawPair(t)
	oldPort := oldServer.conn.LocalAddr().Port()
	all := startTrace(t)
	byPort := startTrace(t, "-port", strconv.Itoa(int(oldPort)))
	byPID := startTrace(t, "-pid", strconv.Itoa(os.Getpid()))
	for _, r := range []*traceRun{all, byPort, byPID} {
		r.awaitStart(t)
	}

	t.Run("our trunk", func(t *testing.T) { traceOurTrunk(t, all) })
	t.Run("our rsocket", func(t *testing.T) { traceOurRsocket(t, all) })
	t.Run("rstream", func(t *testing.T) { traceRstream(t, all) })
	t.Run("rejections", func(t *testing.T) { traceRejections(t, all) })
	t.Run("QP errors", func(t *testing.T) { traceQPErrors(t, all) })
	t.Run("QP error of rstream", func(t *testing.T) { traceQPErrorOfRstream(t, all) })
	t.Run("filters", func(t *testing.T) {
		writeOutOfBounds(oldClient, oldServer)
		// The connection is older than the trace, and the error itself has no port.
		failed := byPort.await(t, trace.QPError, onQP(oldClient))
		assert.Equal(t, oldClient.conn.RemoteAddr(), failed.Remote)
		for _, r := range []*traceRun{all, byPort, byPID} {
			r.await(t, trace.QPError, onQP(oldServer))
			totals := r.interrupt(t)
			assert.Equal(t, traceLine{Event: "totals", Events: len(r.seen)}, totals)
		}
		for _, line := range byPort.seen {
			assert.Contains(t, []uint16{line.Local.Port(), line.Remote.Port()}, oldPort)
		}
		for _, line := range byPID.seen {
			assert.Equal(t, os.Getpid(), line.PID, line)
		}
		// A worker of the kernel tells of this.
		byPID.await(t, trace.RequestReceived, ownedBy(os.Getpid()))
	})
}

// The kernel sees one connection, however many streams it carries.
func traceOurTrunk(t *testing.T, r *traceRun) {
	l := defaultRoCE.listener(t)
	far := netip.MustParseAddrPort(l.Addr().String())
	for range 3 {
		require.NoError(t, errors.Join(defaultRoCE.connect(t, far.String()).Close(), defaultRoCE.accept(t, l).Close()))
	}
	require.NoError(t, l.Close())

	established := r.await(t, trace.Established, func(l traceLine) bool { return l.Remote == far })
	r.requireSteps(t, established, clientSteps...)
	r.await(t, trace.Closed, func(l traceLine) bool { return l.Connection == established.Connection })
	for _, line := range r.seen {
		if line.Remote == far {
			assert.Equal(t, established.Connection, line.Connection, line)
		}
	}
}

func traceOurRsocket(t *testing.T, r *traceRun) {
	l := softRoCE.listenerAt(t, ":0") // the kernel announces a wildcard's requests twice
	client := softRoCEIPv6.withoutTrunks().connect(t, fmt.Sprintf("[%s]:%s", testbed.IPv6, portOf(l.Addr())))
	server := softRoCE.accept(t, l)
	near, far := netip.MustParseAddrPort(client.LocalAddr().String()), netip.MustParseAddrPort(client.RemoteAddr().String())
	require.NoError(t, client.Close())
	requireEOF(t, server)

	r.requireSteps(t, r.await(t, trace.Established, between(near, far)), clientSteps...)
	r.requireSteps(t, r.await(t, trace.Disconnected, between(far, near)), append(serverSteps, trace.Disconnected)...)
	farewell := r.await(t, trace.DisconnectSent, between(near, far))
	assert.Equal(t, os.Getpid(), farewell.PID)
	assert.Equal(t, "integration.tes", farewell.Process)

	require.NoError(t, l.Close())
	listening := r.await(t, trace.Listening, func(l traceLine) bool { return l.Local.Port() == far.Port() })
	closed := r.await(t, trace.Closed, func(l traceLine) bool { return l.Connection == listening.Connection })
	assert.False(t, slices.ContainsFunc(r.seen, func(l traceLine) bool {
		return l.Event == trace.RequestReceived && l.Local == closed.Local
	}))
}

func traceRstream(t *testing.T, r *traceRun) {
	endless := workload{size: 1, burst: 1, iterations: 1 << 30}
	server := endless.rstream(t, "-p", "7471")
	r.await(t, trace.Listening, ownedBy(server.cmd.Process.Pid))
	first := r.seen[slices.IndexFunc(r.seen, ownedBy(server.cmd.Process.Pid))]
	assert.Equal(t, trace.Listening, first.Event, "the id with which librdmacm probes the kernel is noise")
	awaitListener(t, "7471")
	client := endless.rstream(t, "-s", testbed.IPv4, "-p", "7471")
	r.requireSteps(t, r.await(t, trace.Established, ownedBy(client.cmd.Process.Pid)), clientSteps...)
	r.await(t, trace.Established, ownedBy(server.cmd.Process.Pid))

	// A running server could find out first, by a failed request.
	require.NoError(t, server.cmd.Process.Signal(syscall.SIGSTOP))
	require.NoError(t, client.cmd.Process.Kill())
	assert.Equal(t, "rstream", r.await(t, trace.DisconnectSent, ownedBy(client.cmd.Process.Pid)).Process)
	assert.EqualValues(t, 7471, r.await(t, trace.Disconnected, ownedBy(server.cmd.Process.Pid)).Local.Port())

	refused := endless.rstream(t, "-s", testbed.IPv4, "-p", "9")
	rejected := r.await(t, trace.Rejected, ownedBy(refused.cmd.Process.Pid))
	r.requireSteps(t, rejected, append(dialSteps, trace.Rejected)...)
	assert.EqualValues(t, cm.NoListener, rejected.Code)
	assert.Equal(t, "no listener on that port", rejected.Reason)
	sent := r.await(t, trace.RejectionSent, func(l traceLine) bool { return l.Local.Port() == 9 })
	assert.Equal(t, testbed.IPv4, sent.Remote.Addr().String())
	assert.Contains(t, sent.Reason, "no listener")
}

func traceRejections(t *testing.T, r *traceRun) {
	manager, ctx := openManager(t), bounded(t)
	l := listenRaw(t, manager, testbed.IPv4)
	for _, words := range []string{"go away", ""} {
		outgoing, client := resolveRaw(t, manager, l.Addr())
		dialled := inBackground(func() error { _, err := outgoing.Connect(ctx, []byte("let me in")); return err })
		incoming, err := l.Next(ctx)
		require.NoError(t, err)
		if words != "" { // else the kernel rejects, on Close
			require.NoError(t, incoming.Reject([]byte(words)))
		}
		require.NoError(t, incoming.Close())
		require.ErrorIs(t, dialled(), syscall.ECONNREFUSED)

		rejected := r.await(t, trace.Rejected, onQP(client))
		assert.Equal(t, "turned down by the application", rejected.Reason)
		assert.Regexp(t, "^"+hex.EncodeToString([]byte(words))+"0+$", rejected.PrivateData)
		request := r.await(t, trace.RequestReceived, between(rejected.Remote, rejected.Local))
		assert.Regexp(t, "^"+hex.EncodeToString([]byte("let me in"))+"0+$", request.PrivateData)
		sent := r.await(t, trace.RejectionSent, between(rejected.Remote, rejected.Local))
		assert.Equal(t, []int{request.Connection, os.Getpid(), int(cm.ByApplication)}, []int{sent.Connection, sent.PID, sent.Code})
	}

	// The port has a listener, but on another address.
	outgoing, _ := resolveRaw(t, manager, netip.AddrPortFrom(netip.MustParseAddr(testbed.IPv6), l.Addr().Port()))
	_, err := outgoing.Connect(ctx, nil)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	sent := r.await(t, trace.RejectionSent, func(l traceLine) bool { return l.Remote.Addr().String() == testbed.IPv6 })
	assert.Equal(t, "no listener took the request", sent.Reason)
	assert.Zero(t, sent.PID)
}

func traceQPErrors(t *testing.T, r *traceRun) {
	client, server := rawPair(t)
	writeOutOfBounds(client, server)
	for end, reason := range map[*rawEnd]string{client: verbs.RemoteAccessError.String(), server: verbs.QPAccessError.String()} {
		failed := r.await(t, trace.QPError, onQP(end))
		assert.Equal(t, reason, failed.Reason)
		assert.Equal(t, end.conn.LocalAddr(), failed.Local)
		assert.Equal(t, r.await(t, trace.Established, onQP(end)).Connection, failed.Connection)
		assert.Equal(t, os.Getpid(), failed.PID)
	}

	client, _ = rawPair(t)
	client.overrunCQ()
	r.await(t, trace.QPError, func(l traceLine) bool { return l.PID == os.Getpid() && strings.Contains(l.Reason, "overran") })
}

// traceQPErrorOfRstream writes to rstream with a key that it never gave out.
func traceQPErrorOfRstream(t *testing.T, r *traceRun) {
	server, port := workload{size: 1, burst: 1, iterations: 1}.rstreamServer(t, testbed.IPv4)
	outgoing, client := resolveRaw(t, openManager(t), netip.MustParseAddrPort(testbed.IPv4+":"+port))
	_, err := outgoing.Connect(bounded(t), client.hello().Marshal())
	require.NoError(t, err)
	require.NoError(t, outgoing.Establish())
	r.await(t, trace.Established, ownedBy(server.cmd.Process.Pid))
	writeOutOfBounds(client, client)

	failed := r.await(t, trace.QPError, ownedBy(server.cmd.Process.Pid))
	assert.Equal(t, verbs.QPAccessError.String(), failed.Reason)
	assert.Equal(t, outgoing.RemoteAddr(), failed.Local)
}

func TestKernelTraceCountsLostEvents(t *testing.T) {
	needKernel(t)
	const listeners, eventsOfEach = 20, 2
	manager := openManager(t)
	eventually(t, func() error { // ids that linger from other tests would spoil the count
		if ids := run(t, "rdma resource show cm_id"); ids != "" {
			return fmt.Errorf("still open: %s", ids)
		}
		return nil
	})
	r := startTrace(t, "-buffer", "4k")
	r.awaitStart(t)
	require.NoError(t, r.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(r.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	require.NoError(t, err)
	for range listeners {
		l, err := manager.Listen(anyPort(testbed.IPv4), cm.ListenOptions{})
		require.NoError(t, err)
		require.NoError(t, l.Close())
	}
	require.NoError(t, r.cmd.Process.Signal(syscall.SIGCONT))

	gap := r.await(t, trace.Lost, func(traceLine) bool { return true }) // live, though nothing follows it
	totals := r.interrupt(t)
	assert.Equal(t, gap.Lost, totals.Lost)
	assert.Positive(t, totals.Events)
	assert.Equal(t, listeners*eventsOfEach, totals.Events+totals.Lost)
}

// Each case hides a part of /sys in a mount namespace of its own.
func TestKernelTraceNamesWhatIsMissing(t *testing.T) {
	needKernel(t)
	const (
		hideBTF     = "mount -t tmpfs none /sys/kernel/btf && "
		hideModules = "mount -t tmpfs none /sys/module && "
		onlyVmlinux = "exec 3</sys/kernel/btf/vmlinux && " + hideBTF + "cat <&3 >/sys/kernel/btf/vmlinux && "
	)
	runs := map[string]*process{}
	for want, setUp := range map[string]string{
		"no privilege to trace: run as root":                           "setpriv --reuid 65534 ",
		"no BTF: the kernel needs CONFIG_DEBUG_INFO_BTF":               hideBTF,
		"no BTF for module rdma_cm":                                    onlyVmlinux,
		"no tracepoint cm_event_handler: module rdma_cm is not loaded": onlyVmlinux + hideModules,
	} {
		runs[want] = startProgram(t, "unshare", "--mount", "sh", "-c", setUp+"rconn trace -duration 1ms 2>&1; echo $?")
	}
	for want, p := range runs {
		assert.Regexp(t, "^rconn: "+want+".*\n3\n$", p.finish())
	}
}
