package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	linter = "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0"
	// allPackages matches those of every module in go.work; ./... stops at a module's edge.
	allPackages = "work"
	// kernelTests matches the tests that only a guest can run.
	kernelTests = "^TestKernel"
	// cableTests matches those that need two guests.
	cableTests = "^TestCable"
	// notOnHost adds the suite that users run on two hosts, as one of those does.
	notOnHost = kernelTests + "|" + cableTests + "|^TestTwoHosts$"
	// fullVariable tells the tests to make their long runs.
	fullVariable = "RCONN_FULL"
	// withCgo is for the race detector.
	withCgo = "CGO_ENABLED=1"
)

// An environment is what a command gets beyond our own.
type environment []string

func (e environment) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = e.whole()
	return cmd
}

func (e environment) whole() []string { return append(os.Environ(), e...) }

// compileAlike lets all steps share the build cache.
func compileAlike() error {
	return errors.Join(os.Setenv("CGO_ENABLED", "0"), os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -trimpath -buildvcs=false"))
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
	list, err := plain.command(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	failures := plain.goTool(ctx, "vet", allPackages)
	runLinter := []string{"run", linter, "run"} // it takes directories, and no pattern such as allPackages
	for dir := range strings.SplitSeq(strings.TrimSpace(string(list)), "\n") {
		if filepath.Base(dir) != "rconnprom" { // its go.mod says why
			failures = errors.Join(failures, plain.goTool(ctx, "-C", dir, "mod", "tidy", "-diff"))
		}
		runLinter = append(runLinter, dir+"/...")
	}
	return errors.Join(failures, plain.goTool(ctx, runLinter...))
}

func (o options) testOnHost(ctx context.Context) error {
	packages, err := packagesToRace(ctx)
	if err != nil {
		return err
	}
	race := func(args ...string) error {
		return append(o.environment(), withCgo).goTest(ctx, append([]string{"-race", "-timeout", o.choose("10m", "2h")}, args...)...)
	}
	// Package integration takes longer than all the others, and often waits, so it runs as two halves.
	const integration, half = module + "/integration", "^TestEmulated"
	failures := race(slices.DeleteFunc(packages, func(path string) bool { return path == integration })...)
	emulated := make(chan error, 1)
	go func() { emulated <- race("-run", half, integration) }()
	return errors.Join(failures, race("-skip", notOnHost+"|"+half, integration), <-emulated)
}

func (e environment) goTest(ctx context.Context, args ...string) error {
	output, err := e.command(ctx, "go", append([]string{"test", "-v", "-count=1"}, args...)...).CombinedOutput()
	return judge(string(output), err)
}

func fuzz(ctx context.Context) error {
	return errors.Join(
		environment{}.goTool(ctx, "test", "-run=^$", "-fuzz=FuzzPeer", "-fuzztime=2m", "./internal/rsocket"),
		environment{}.goTool(ctx, "test", "-run=^$", "-fuzz=FuzzReceive", "-fuzztime=2m", "./internal/trunk"),
		environment{}.goTool(ctx, "test", "-run=^$", "-fuzz=FuzzRecords", "-fuzztime=2m", "./internal/resume"))
}
