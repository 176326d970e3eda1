package main

import (
	"context"
	"os"
)

// testARM64 runs the stores and barriers that the host's own tests cannot. Without
// cgo it reuses what crossBuild has compiled.
func testARM64(ctx context.Context) error {
	return environment{"CGO_ENABLED=0", "GOARCH=arm64"}.goTest(ctx, "-vet=off", "-exec=qemu-aarch64", "./internal/mmio")
}

func benchmarkPostAndPoll(ctx context.Context) error {
	cmd := environment{}.command(ctx, "go", "test", "-run=^$", "-bench=PostAndPoll", "-benchtime=1000000x", "./integration/oracle")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
