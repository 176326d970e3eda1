package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// testARM64 runs the stores and barriers that the host's own tests cannot.
func testARM64(ctx context.Context) error {
	return environment{"GOARCH=arm64"}.goTest(ctx, "-vet=off", "-exec=qemu-aarch64", "./internal/device/mmio")
}

// oracle is left out of the run with the race detector, which would make it
// several times slower and would replace the stores that it is there to compare.
const oracle = module + "/integration/oracle"

func (o options) compareWithVendors(ctx context.Context) error {
	providers, err := o.rdmaCore.Install(ctx)
	if err != nil {
		return err
	}
	env := append(o.environment(), providers.Environment(os.Getenv("PATH"))...)
	return env.goTest(ctx, "-vet=off", "-timeout", o.choose("10m", "2h"), oracle, "./internal/device/mmio", "./integration/bridge")
}

func packagesToRace(ctx context.Context) ([]string, error) {
	list, err := environment{}.command(ctx, "go", "list", allPackages).Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	return slices.DeleteFunc(strings.Fields(string(list)), func(path string) bool { return path == oracle }), nil
}

func benchmarkPostAndPoll(ctx context.Context) error {
	cmd := environment{}.command(ctx, "go", "test", "-run=^$", "-bench=PostAndPoll|OwnCost", "-benchtime=1000000x", "-p=1", oracle, "./integration/bridge", "./integration")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
