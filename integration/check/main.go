// Check installs what the tests need from Debian's packages, and then lints,
// builds and tests everything, on the host and in guests with Soft-RoCE. A
// skipped test is a failure here. Run it from the repository's root:
//
//	go run ./integration/check
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

type options struct {
	kernels []testbed.Kernel
	// rdmaCore is empty unless the user has chosen one.
	rdmaCore testbed.RDMACore
	bridge   bool
	full     bool
	count    int
	bench    bool
	verbose  bool
	record   bool
	only     string
	step     string
}

type step struct {
	name string
	run  func(context.Context) error
}

func main() {
	var o options
	flag.Func("kernel", "run all on this kernel `series`, 6.12, 6.1 or newest; may be repeated (default 6.12, and the essentials on the others)", func(name string) error {
		kernel, err := testbed.ParseKernel(name)
		o.kernels = append(o.kernels, kernel)
		return err
	})
	flag.Func("rdma-core", "take C peers and providers from this `version` alone, 44 or 65, which needs micromamba (default 44, and both with -full)", func(name string) (err error) {
		o.rdmaCore, err = testbed.ParseRDMACore(name)
		return err
	})
	flag.BoolVar(&o.bridge, "ibverbs", false, "with -run, drive the guest's devices through package ibverbs")
	flag.BoolVar(&o.full, "full", false, "add the long runs, and run all on every kernel")
	flag.IntVar(&o.count, "count", 1, "run each of the guests' tests `n` times in one boot, up to the first failure")
	flag.BoolVar(&o.bench, "bench", false, "run the benchmarks, and nothing else; -run picks rows")
	flag.BoolVar(&o.verbose, "v", false, "show all that the guests print, as they print it")
	flag.StringVar(&o.only, "run", "", "run the guest's tests that match this `pattern`, and nothing else; with Cable in it, on two guests")
	flag.StringVar(&o.step, "step", "", "run only the steps whose names contain this `text`")
	flag.BoolVar(&o.record, "record-api", false, "record compatible changes to the exported API, and nothing else")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "check takes no argument such as %q; see -help\n", flag.Arg(0))
		os.Exit(2)
	}
	if o.count < 1 {
		fmt.Fprintln(os.Stderr, "-count must be 1 or more")
		os.Exit(2)
	}
	if o.bench && o.rdmaCore != "" {
		fmt.Fprintln(os.Stderr, "-bench takes no -rdma-core: it measures beside the host's own")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runSteps(ctx, o.steps())
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "FAIL\n%v\n", err)
		os.Exit(1)
	}
	fmt.Println("PASS")
}

func (o options) steps() (steps []step) {
	var others []testbed.Kernel
	switch {
	case len(o.kernels) > 0:
	case o.full:
		o.kernels = testbed.Kernels
	default:
		o.kernels, others = testbed.Kernels[:1], testbed.Kernels[1:]
	}
	on := func(kernels []testbed.Kernel, name string, run func(context.Context, testbed.Kernel) error) {
		for _, kernel := range kernels {
			steps = append(steps, step{name + " on Linux " + string(kernel), func(ctx context.Context) error { return run(ctx, kernel) }})
		}
	}
	switch {
	case o.record:
		steps = []step{{"recording the API", recordAPI}}
	case o.bench:
		if o.only == "" {
			steps = []step{{"post and poll beside the vendors' providers, and our own cost", benchmarkPostAndPoll}}
		}
		on(o.kernels, "benchmarks, natively and", o.benchmark)
	case strings.Contains(o.only, "Cable"):
		on(o.kernels, "tests between two guests", o.testOnCable)
	case o.only != "":
		on(o.kernels, "tests", o.testInGuest)
	default:
		steps = []step{
			{"vet and lint", lint},
			{"the API is as recorded", checkAPI},
			{"other platforms", o.otherPlatforms},
			{"arm64 assembly under qemu-user", testARM64},
			{"use from another module", useFromAnotherModule},
			{"tests on the host, with the race detector", o.testOnHost},
			{"the comparison with the vendors' providers", o.compareWithVendors},
		}
		if o.full { // the fuzzers' seeds are always among the host's tests
			steps = append(steps, step{"fuzzing", fuzz}, step{"upstream suites on shm", upstreamOnSHM})
			on(o.kernels, "upstream suites", upstreamInGuest)
		}
		on(o.kernels, "tests", o.testInGuest)
		on(o.kernels, "tests with the race detector", o.raceInGuest)
		on(o.kernels, "tests between two guests", o.testOnCable)
		on(others, "the essentials", o.testEssentials)
		on(o.kernels, "the bridge", o.testBridge)
		if o.full {
			on(o.kernels, "the bridge between two guests", o.testBridgeOnCable)
		}
		if o.full && o.rdmaCore == "" {
			newer := o
			newer.rdmaCore = testbed.RDMACore65
			name := "rdma-core " + string(newer.rdmaCore)
			steps = append(steps, step{"the comparison with the vendors' providers of " + name, newer.compareWithVendors})
			on(o.kernels, "tests with "+name, newer.testWithRDMACore)
			on(o.kernels, "the bridge with "+name, newer.testBridge)
			on(o.kernels, "the bridge between two guests with "+name, newer.testBridgeOnCable)
		}
	}
	return slices.DeleteFunc(steps, func(s step) bool { return !strings.Contains(s.name, o.step) })
}

// runSteps goes on after a failure, so that one run shows them all.
func runSteps(ctx context.Context, steps []step) (failures error) {
	if _, err := os.Stat("integration/check"); err != nil {
		return errors.New("run this from the root of the repository")
	}
	if len(steps) == 0 {
		return errors.New("no step has that in its name; try -step lint, -step 'two guests', or -full -step upstream")
	}
	fmt.Println("=== Debian packages")
	if err := errors.Join(compileAlike(), testbed.Install(ctx)); err != nil {
		return err
	}
	for _, step := range steps {
		fmt.Printf("=== %s\n", step.name)
		start := time.Now()
		if err := step.run(ctx); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", step.name, err))
		}
		if ctx.Err() != nil {
			return errors.Join(failures, ctx.Err())
		}
		fmt.Printf("    %v\n", time.Since(start).Round(time.Second))
	}
	return failures
}
