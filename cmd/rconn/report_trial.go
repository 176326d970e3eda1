package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/cmd/rconn/internal/inventory"
	"github.com/rdmaconn/rdmaconn/cmd/rconn/internal/redact"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A trial is one host's side of `rconn report`. Each part runs in a process of its own, and the
// file is written after each, so that a crash on an untried card still leaves a report.
type trial struct {
	reportOptions
	self        string // this program
	local, peer netip.Addr
	redactor    redact.Redactor
	reports     *printer

	document     document
	here, there  *hostResults
	meeting      *meeting
	peerGreeting greeting
}

// run fails only if the report cannot be written.
func (t *trial) run(ctx context.Context) error {
	t.document = newDocument()
	t.here, t.there = &t.document.hosts[0], &t.document.hosts[1]
	if t.peer.Less(t.local) {
		t.here, t.there = t.there, t.here
	}
	t.redactor.Labels = map[netip.Addr]string{t.peer.WithZone(""): t.there.label}
	if t.local.IsValid() {
		t.redactor.Labels[t.local.WithZone("")] = t.here.label
	}
	t.here.inventory = t.describeHost()
	if err := t.document.save(t.file); err != nil {
		return err
	}

	server, port := t.startBenchServer(ctx)
	defer server.stop()
	if err := t.meet(ctx, port); err != nil {
		t.lose(ctx, err)
	}
	for _, step := range []struct {
		part partName
		// together is for a part in which each host needs the other's. In the rest they would disturb each other.
		together bool
		run      func(context.Context) partResult
	}{
		{doctorPart, false, t.runDoctor},
		{suitePart, true, t.runSuite},
		{benchPart, false, t.runBench},
		{serverPart, true, func(context.Context) partResult { return server.stop() }},
	} {
		second := t.here == &t.document.hosts[1]
		if second && !step.together {
			t.receive(ctx, step.part)
		}
		result := t.record(t.here, step.part, step.run(ctx))
		if second && step.together {
			t.receive(ctx, step.part)
		}
		t.send(ctx, result)
		if !second {
			t.receive(ctx, step.part)
		}
	}
	if t.meeting != nil {
		t.meeting.close()
	}
	if err := t.document.save(t.file); err != nil {
		return err
	}
	return t.reports.print(reportWritten{"written", t.file})
}

// describeHost does not look for addresses in versions, which can have the same form.
func (t *trial) describeHost() (lines []string) {
	host := inventory.Host{Root: os.DirFS("/")}
	lines = append(lines, fmt.Sprintf("rconn    %s, %s, %s/%s", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH))
	lines = append(lines, host.Machine()...)
	for _, setting := range os.Environ() {
		if strings.HasPrefix(setting, "RCONN_") {
			lines = append(lines, "setting  "+t.redactor.Text(setting))
		}
	}
	for _, adapter := range host.Adapters() {
		lines = append(lines, "adapter  "+t.redactor.Text(adapter.Name))
		for _, line := range adapter.Lines {
			lines = append(lines, "  "+line)
		}
	}
	return clean(lines, t.redactor.Names)
}

func (t *trial) meet(ctx context.Context, benchPort uint16) (err error) {
	if !t.local.IsValid() {
		return fmt.Errorf("this host has no route to %v", t.peer)
	}
	_ = t.reports.print(awaitingPeer{"waiting", netip.AddrPortFrom(t.peer, t.port), t.here.label, t.wait})
	if t.meeting, err = meet(ctx, t.local, t.peer, t.port, t.wait); err != nil {
		return err
	}
	_, noSuite := exec.LookPath(t.suite)
	t.peerGreeting, err = t.meeting.greet(greeting{reportMagic, t.here.inventory, benchPort, noSuite == nil}, t.wait)
	t.there.inventory = clean(t.peerGreeting.Inventory, t.redactor.Names)
	_ = t.document.save(t.file) // the last one's error counts
	return err
}

// lose goes on without the other host.
func (t *trial) lose(ctx context.Context, err error) {
	if ctx.Err() != nil {
		err = errInterrupted
	}
	if t.meeting != nil {
		t.meeting.close()
	}
	t.meeting, t.peerGreeting = nil, greeting{}
	t.document.trouble = t.redactor.Text(fmt.Sprintf("%s went on without %s: %v", t.here.label, t.there.label, err))
	_ = t.reports.print(peerLost{"peer-lost", err.Error()})
}

func (t *trial) send(ctx context.Context, result partResult) {
	if t.meeting == nil {
		return
	}
	if err := tell(t.meeting, result, t.limit); err != nil {
		t.lose(ctx, err)
	}
}

func (t *trial) receive(ctx context.Context, part partName) {
	if t.meeting == nil {
		return
	}
	if result, err := hearOf[partResult](t.meeting, t.limit); err != nil {
		t.lose(ctx, err)
	} else {
		t.record(t.there, part, result)
	}
}

// record returns the result without what is private. The peer's has had that done, but only the peer's names are known there.
func (t *trial) record(host *hostResults, part partName, result partResult) partResult {
	result.Outcome, result.Output = cleanLine(t.redactor.Text(result.Outcome)), clean(result.Output, t.redactor.Text)
	host.parts[part] = result
	_ = t.document.save(t.file) // the last one's error counts
	_ = t.reports.print(partEnded{"part", host.label, part, result.Passed, result.Outcome})
	return result
}

// benchTransports leaves TCP out beside iWARP, which takes its port.
func (t *trial) benchTransports() transportList {
	if !slices.Contains(t.transports, rconn.IWARP) {
		return t.transports
	}
	return slices.DeleteFunc(slices.Clone(t.transports), func(transport rconn.Transport) bool { return transport == rconn.TCP })
}

func (t *trial) startBenchServer(ctx context.Context) (server *child, port uint16) {
	transports := t.benchTransports()
	if !slices.Contains(transports, rconn.TCP) && !slices.Contains(transports, rconn.IWARP) {
		transports = append(slices.Clone(transports), rconn.TCP) // the doctor reads the MTU from it
	}
	if !t.local.IsValid() {
		return notStarted(errNoPeer), 0
	}
	server = startChild(ctx, t.self, "bench", "-transports", transports.String(), "-max-conns", fmt.Sprint(t.maxConns),
		"-max-duration", max(t.duration, time.Minute).String(), "-l", netip.AddrPortFrom(t.local, 0).String())
	return server, server.awaitPort(t.limit)
}

var errNoPeer = errors.New("the other host is not there")

func (t *trial) benchAddress() string {
	return netip.AddrPortFrom(t.peer, t.peerGreeting.BenchPort).String()
}

// runDoctor examines this host at least.
func (t *trial) runDoctor(ctx context.Context) partResult {
	args := []string{"doctor", "-timeout", t.timeout.String()}
	if t.peerGreeting.BenchPort != 0 {
		args = append(args, t.benchAddress())
	}
	return startChild(ctx, t.self, args...).await(t.limit)
}

func (t *trial) runSuite(ctx context.Context) partResult {
	switch _, err := exec.LookPath(t.suite); {
	case err != nil:
		return notRun(fmt.Errorf("%w; see `rconn help report`", err))
	case t.meeting == nil:
		return notRun(errNoPeer)
	case !t.peerGreeting.HasSuite:
		return notRun(errors.New("the other host lacks the suite"))
	}
	cases := "^TestTwoHosts$"
	if t.cases != "" {
		cases += "//(" + t.cases + ")"
	}
	return countCases(startChild(ctx, t.suite, "-test.v", "-test.run", cases, "-transports", t.transports.String(),
		"-control", fmt.Sprint(t.port), "-wait", t.wait.String(), "-peer", t.peer.String()).await(t.limit))
}

// countCases puts a count in place of the lines that only name a case that has begun or passed.
func countCases(result partResult) partResult {
	var passed, failed int
	result.Output = slices.DeleteFunc(result.Output, func(line string) bool {
		const caseIndent = "        " // beneath the test and the transport
		if strings.HasPrefix(line, caseIndent+"--- PASS: ") {
			passed++
		} else if strings.HasPrefix(line, caseIndent+"--- FAIL: ") {
			failed++
		}
		return strings.HasPrefix(strings.TrimSpace(line), "--- PASS: ") || strings.HasPrefix(line, "=== ")
	})
	if result.Passed && passed == 0 {
		result.Passed, result.Outcome = false, notRun(errors.New("no case matches")).Outcome
	} else if passed+failed > 0 {
		result.Outcome += fmt.Sprintf("; %d of %d cases passed", passed, passed+failed)
	}
	return result
}

func (t *trial) runBench(ctx context.Context) partResult {
	switch {
	case t.meeting == nil:
		return notRun(errNoPeer)
	case t.peerGreeting.BenchPort == 0:
		return notRun(errors.New("the other host's server has not started"))
	}
	result := startChild(ctx, t.self, "bench", "-transports", t.benchTransports().String(),
		"-duration", t.duration.String(), "-timeout", t.timeout.String(), t.benchAddress()).await(t.limit)
	for _, transport := range t.transports { // the benchmark itself is content with any one
		notice := leftOut{Transport: transport}.lines()[0]
		if result.Passed && slices.ContainsFunc(result.Output, func(line string) bool { return strings.HasPrefix(line, notice) }) {
			result.Passed, result.Outcome = false, fmt.Sprint("FAILED: no connection over ", transport)
		}
	}
	return result
}

type awaitingPeer struct {
	Event string         `json:"event"`
	Peer  netip.AddrPort `json:"peer"`
	Host  string         `json:"host"`
	Wait  time.Duration  `json:"wait_ns"`
}

func (a awaitingPeer) lines() []string {
	return []string{fmt.Sprintf("this is host %s; waiting up to %v for `rconn report` on %v", a.Host, a.Wait, a.Peer.Addr())}
}

type peerLost struct {
	Event string `json:"event"`
	Error string `json:"error"`
}

func (p peerLost) lines() []string { return []string{"going on without the other host: " + p.Error} }

type reportWritten struct {
	Event string `json:"event"`
	File  string `json:"file"`
}

func (r reportWritten) lines() []string {
	return []string{"wrote " + r.File + "; read it, and attach it to an issue"}
}
