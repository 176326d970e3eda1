package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const (
	linter = "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0"
	// kernelTests matches the tests that only a guest can run.
	kernelTests = "^TestKernel"
	// cableTests matches those that need two guests.
	cableTests = "^TestCable"
	// notOnHost adds the suite that users run on two hosts, as one of those does.
	notOnHost = kernelTests + "|" + cableTests + "|^TestTwoHosts$"
	// fullVariable tells the tests to make their long runs.
	fullVariable = "RCONN_FULL"
)

// An environment is what a command gets beyond our own.
type environment []string

func (e environment) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), e...)
	return cmd
}

// goTool runs the go command, and shows its output only if it fails.
func (e environment) goTool(ctx context.Context, args ...string) error {
	return quietly(e.command(ctx, "go", args...))
}

func quietly(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, output)
	}
	return nil
}

func (o options) environment() environment {
	if o.full {
		return environment{fullVariable + "=1"}
	}
	return nil
}

func (o options) choose(usual, full string) string {
	if o.full {
		return full
	}
	return usual
}

func lint(ctx context.Context) error {
	var plain environment
	return errors.Join(
		plain.goTool(ctx, "vet", "./..."),
		plain.goTool(ctx, "mod", "tidy", "-diff"),
		plain.goTool(ctx, "run", linter, "run"),
	)
}

func crossBuild(ctx context.Context) (failures error) {
	for _, platform := range []string{"linux/amd64", "linux/arm64", "linux/386", "darwin/arm64", "windows/amd64", "freebsd/amd64"} {
		system, architecture, _ := strings.Cut(platform, "/")
		target := environment{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + architecture}
		if err := target.goTool(ctx, "build", "./..."); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", platform, err))
		}
	}
	return failures
}

func (o options) testOnHost(ctx context.Context) error {
	packages, err := packagesToRace(ctx)
	if err != nil {
		return err
	}
	return o.environment().goTest(ctx, append([]string{"-race", "-timeout", o.choose("10m", "2h"), "-skip", notOnHost}, packages...)...)
}

func (e environment) goTest(ctx context.Context, args ...string) error {
	output, err := e.command(ctx, "go", append([]string{"test", "-v", "-count=1"}, args...)...).CombinedOutput()
	return judge(string(output), err)
}

func (o options) fuzz(ctx context.Context) error {
	return o.environment().goTool(ctx, "test", "-run=^$", "-fuzz=FuzzPeer", "-fuzztime="+o.choose("30000x", "2m"), "./internal/rsocket")
}
