package main

import (
	"context"
	"os"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

func upstreamOnSHM(ctx context.Context) error { return upstream(ctx) }

func upstreamInGuest(ctx context.Context, kernel testbed.Kernel) error {
	return upstream(ctx, "-kernel", string(kernel))
}

// upstream runs the tests of net/http and of gRPC on the library, and gives its own report.
func upstream(ctx context.Context, args ...string) error {
	cmd := environment{}.command(ctx, "go", append([]string{"run", "./integration/upstream"}, args...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
