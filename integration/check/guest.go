package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

const (
	// tooSlowToRace matches tests that repeat, many thousand times, what others do.
	tooSlowToRace = "SequenceWrap|Hundreds|Thousand"
	// alwaysRaced matches those in which most goes on at once.
	alwaysRaced = kernelTests + "Conformance$/^default$|" + kernelTests + "(Rogue|Cancelled|Killed|ServerGoesOn|Placement)"
)

// essentials are the tests that every kernel gets in every run.
var essentials = []string{"TestKernelExample", "TestKernelRstream", "TestKernelConformance/default"}

// withRDMACore are the tests in which rdma-core's code runs. A full run repeats them with its newer version.
var withRDMACore = []string{
	"TestKernelRstream", "TestKernelRstreamPastTheSequenceWrap", "TestKernelCloseWithUnreadInputDeliversToRstream",
	"TestKernelRcopyDeliversAFile", "TestKernelRiostream", "TestKernelOptions",
	"TestKernelDefaultListenerRefusesCAndLogsTheCure", "TestKernelRsocketsSettingLetsCIn", "TestKernelDefaultDialerAndACServer",
	"TestKernelNcTalksToC", "TestKernelNcSaysWhyItRefusesC", "TestKernelDoctorExaminesACServer",
	"TestKernelPingPongsWithC", "TestKernelPingPongsWithCOverSRQs", "TestKernelPreload", "TestKernelPreloadInForkMode",
}

// withRDMACoreOnSIW are more of them, for a kernel that has siw.
var withRDMACoreOnSIW = []string{"TestKernelIWARP/rstream"}

// onlyInFull are the guests' tests that would take the usual run past a quarter of an hour.
var onlyInFull = []string{
	"TestKernelRstreamPastTheSequenceWrap", "TestKernelThousandConnectionsLeaveNothing",
	"TestKernelHundredsOfConnectionsFitTheUsualMemlock", "TestKernelConformanceWithTLS",
	"TestKernelConformance/dedicated", "TestKernelIWARP/conformance",
	"TestKernelConformance/rdma_alone_on_IPv6", "TestKernelExitLosesNothing/rdma_alone", "TestKernelExitLosesNothing/bare",
	"TestKernelPreloadInForkMode/curl_in_plain_mode", "TestKernelPreloadInForkMode/CivetWeb",
	"TestKernelPreloadInForkMode/a_dial_that_gives_up_holds_up_no_other",
	"TestCableDoctorCuresUnequalMTUs", "TestCableDoctorLeadsToAWorkingPeer", "TestCableReportOfAFailure",
}

// skipping adds those to a pattern, unless the run is a full one or has chosen its tests.
func (o options) skipping(pattern string) string {
	if o.full || o.only != "" {
		return pattern
	}
	return pattern + "|" + exactly(onlyInFull)
}

// exactly matches the named tests and their subtests.
func exactly(names []string) string {
	return "^" + strings.NewReplacer("/", "$/^", "|", "$|^").Replace(strings.Join(names, "|")) + "$"
}

// beyond matches the tests that a kernel cannot run.
func beyond(kernel testbed.Kernel) string {
	if kernel.HasSIW() {
		return "^$"
	}
	return "^TestKernelIWARP"
}

// A boot is one run of package integration's test binary.
type boot struct {
	kernel testbed.Kernel
	race   bool
	cable  bool // with a second guest, which runs an agent
	// required names tests that must be among those that pass, so that a pattern
	// cannot lose one unnoticed.
	required []string
}

func (o options) testInGuest(ctx context.Context, kernel testbed.Kernel) error {
	return o.test(ctx, boot{kernel: kernel}, "-test.run", cmp.Or(o.only, kernelTests), "-test.skip", o.skipping(beyond(kernel)))
}

func (o options) testEssentials(ctx context.Context, kernel testbed.Kernel) error {
	return o.test(ctx, boot{kernel: kernel, required: essentials}, "-test.run", exactly(essentials))
}

func (o options) testWithRDMACore(ctx context.Context, kernel testbed.Kernel) error {
	names := withRDMACore
	if kernel.HasSIW() {
		names = slices.Concat(names, withRDMACoreOnSIW)
	}
	return o.test(ctx, boot{kernel: kernel, required: names}, "-test.run", exactly(names))
}

func (o options) raceInGuest(ctx context.Context, kernel testbed.Kernel) error {
	return o.test(ctx, boot{kernel: kernel, race: true}, "-test.run", o.choose(alwaysRaced, kernelTests), "-test.skip", tooSlowToRace+"|"+beyond(kernel))
}

func (o options) testOnCable(ctx context.Context, kernel testbed.Kernel) error {
	// The parallel tests mostly wait, so one core takes them all.
	return o.test(ctx, boot{kernel: kernel, cable: true},
		"-test.run", cmp.Or(o.only, cableTests), "-test.skip", o.skipping(o.choose(cableTests+"Full", "^$")), "-test.parallel", "64")
}

func (o options) test(ctx context.Context, b boot, args ...string) error {
	var output strings.Builder
	console := io.Writer(&output)
	if o.verbose {
		console = io.MultiWriter(console, os.Stdout)
	}
	if o.count > 1 {
		args = append(args, "-test.count", strconv.Itoa(o.count), "-test.failfast")
	}
	err := o.run(ctx, b, console, append(args, "-test.v")...)
	if err == nil {
		err = requirePassed(output.String(), b.required)
	}
	if o.verbose {
		_, _, verdict := tally(output.String())
		return errors.Join(err, verdict)
	}
	return judge(output.String(), err)
}

func (o options) run(ctx context.Context, b boot, console io.Writer, args ...string) error {
	programs, err := os.MkdirTemp("", "rdmaconn-programs")
	if err != nil {
		return err
	}
	defer os.RemoveAll(programs)

	const tests = "integration.test"
	var static environment
	build, flags := static, []string{"test", "-c", "-o", filepath.Join(programs, tests)}
	if b.race {
		build, flags = environment{withCgo}, append(flags, "-race")
	}
	var bridgeFlags, bridgeSetting []string
	if o.bridge {
		bridgeFlags, bridgeSetting = withBridge, []string{"RCONN_IBVERBS=only"}
	}
	if err := errors.Join(
		build.goTool(ctx, slices.Concat(flags, bridgeFlags, []string{"./integration"})...),
		static.goTool(ctx, slices.Concat([]string{"build"}, bridgeFlags, []string{"-o", programs, "./cmd/...", "./examples/..."})...),
	); err != nil {
		return err
	}

	// This is for all the tests together, on a busy host. One that hangs fails by itself.
	limit := 20 * time.Minute
	if o.full {
		limit = 2 * time.Hour
	}
	limit *= time.Duration(o.count)
	// The tests' own limit comes first, because it shows where they are stuck.
	command := slices.Concat([]string{"env"}, o.environment(), bridgeSetting, []string{tests, "-test.timeout", limit.String()})
	job := testbed.Job{
		Kernel: b.kernel, RDMACore: o.rdmaCore, Programs: programs,
		Command: append(command, args...), Timeout: limit + time.Minute, Console: console,
	}
	if b.cable { // the peer keeps to our own back end
		job.PeerCommand = append(append([]string{"env"}, o.environment()...), "RCONN_IBVERBS=off", "RCONN_TEST_ROLE=second guest", tests)
	}
	return job.Run(ctx)
}
