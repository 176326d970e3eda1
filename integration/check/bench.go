package main

import (
	"context"
	"os"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// benchmark redraws the chart only from a whole run on the first kernel.
func (o options) benchmark(ctx context.Context, kernel testbed.Kernel) error {
	args := []string{"run", "./integration/bench", "-kernel", string(kernel), "-run", o.only}
	if o.only == "" && kernel == o.kernels[0] {
		args = append(args, "-chart", "docs/reference/performance.svg")
	}
	cmd := environment{}.command(ctx, "go", args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
