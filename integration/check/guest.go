package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/testbed"
)

// tooSlowToRace matches tests that repeat, many thousand times, what others do.
const tooSlowToRace = "SequenceWrap|Hundreds|Thousand"

func (o options) testInGuest(ctx context.Context, kernel testbed.Kernel) error {
	var output strings.Builder
	err := o.boot(ctx, kernel, false, &output, "-test.v", "-test.run", cmp.Or(o.only, kernelTests))
	return judge(output.String(), err)
}

func (o options) raceInGuest(ctx context.Context, kernel testbed.Kernel) error {
	var output strings.Builder
	err := o.boot(ctx, kernel, true, &output, "-test.v", "-test.run", kernelTests, "-test.skip", tooSlowToRace)
	return judge(output.String(), err)
}

func (o options) benchmarkInGuest(ctx context.Context, kernel testbed.Kernel) error {
	return o.boot(ctx, kernel, false, os.Stdout, "-test.run", "^$", "-test.bench", "^BenchmarkKernel", "-test.benchtime", "9x")
}

// boot runs the test binary of package integration in a guest.
func (o options) boot(ctx context.Context, kernel testbed.Kernel, race bool, console io.Writer, args ...string) error {
	programs, err := os.MkdirTemp("", "rdmaconn-programs")
	if err != nil {
		return err
	}
	defer os.RemoveAll(programs)

	const tests = "integration.test"
	static := environment{"CGO_ENABLED=0"}
	build, flags := static, []string{"test", "-c", "-o", filepath.Join(programs, tests)}
	if race {
		build, flags = environment{"CGO_ENABLED=1"}, append(flags, "-race")
	}
	if err := errors.Join(
		build.goTool(ctx, append(flags, "./integration")...),
		static.goTool(ctx, "build", "-o", programs, "./cmd/...", "./examples/..."),
	); err != nil {
		return err
	}

	limit := 10 * time.Minute
	if o.full {
		limit = time.Hour
	}
	// The tests' own limit comes first, because it shows where they are stuck.
	command := append(append([]string{"env"}, o.environment()...), tests, "-test.timeout", limit.String())
	return testbed.Job{
		Kernel: kernel, Programs: programs, Command: append(command, args...), Timeout: limit + time.Minute, Console: console,
	}.Run(ctx)
}
