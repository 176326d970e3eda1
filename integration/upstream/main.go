// Upstream runs the tests of Go's net/http and grpc-go's end-to-end suite twice: on package
// net, and with every TCP dial and listen sent to the library. It fails if a test does worse
// with the library, or if a connection is on another transport than the one under test.
// Run it from the repository's root:
//
//	go run ./integration/upstream                # on shm, in a network namespace
//	go run ./integration/upstream -kernel 6.12   # on Soft-RoCE, in a guest
//
// The suites come from GOROOT and the module cache, and are changed only by an overlay.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type options struct {
	kernel  testbed.Kernel // or none
	suites  []suite
	only    string
	count   int
	timeout time.Duration
}

// transportVariable is set for the copy of this program that runs beside the built suites,
// where nothing can reach the outside.
const transportVariable = "RCONN_TEST_UPSTREAM"

func main() {
	var o options
	flag.Func("kernel", "use Soft-RoCE in a guest with this kernel `series`, and not shm", func(name string) (err error) {
		o.kernel, err = testbed.ParseKernel(name)
		return err
	})
	flag.Func("suite", fmt.Sprintf("run the suite of this `name`, one of %v; may be repeated (default all)", suites), func(name string) error {
		i := slices.IndexFunc(suites, func(s suite) bool { return strings.EqualFold(s.name, name) })
		if i < 0 {
			return fmt.Errorf("the suites are %v", suites)
		}
		o.suites = append(o.suites, suites[i])
		return nil
	})
	flag.StringVar(&o.only, "run", "", "run only the tests that match this `pattern`")
	flag.IntVar(&o.count, "count", 1, "run each test `n` times")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Minute, "the limit for one run of a suite")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "upstream takes no argument such as %q; see -help\n", flag.Arg(0))
		os.Exit(2)
	}
	if o.suites == nil {
		o.suites = suites
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if transport := os.Getenv(transportVariable); transport != "" {
		err = o.runSuites(ctx, rconn.Transport(transport))
	} else {
		err = o.buildAndIsolate(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (o options) buildAndIsolate(ctx context.Context) error {
	work, err := os.MkdirTemp("", "rdmaconn-upstream")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	programs := filepath.Join(work, "programs")
	if err := build(ctx, o.suites, work, programs); err != nil {
		return err
	}

	if o.kernel != "" {
		return testbed.Job{
			Kernel: o.kernel, Programs: programs, Command: againOn(rconn.RDMA, testbed.BinDir),
			Timeout: time.Duration(2*len(o.suites))*o.timeout + time.Minute, Console: os.Stdout,
		}.Run(ctx)
	}
	// Whatever the suites start ends with the PID namespace.
	unshare := []string{"--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	cmd := exec.CommandContext(ctx, "unshare", append(unshare, againOn(rconn.SHM, programs)...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("in the network namespace: %w", err)
	}
	return nil
}

func againOn(transport rconn.Transport, programs string) []string {
	return append([]string{"env", transportVariable + "=" + transport.String(), filepath.Join(programs, "upstream")}, os.Args[1:]...)
}

func (o options) runSuites(ctx context.Context, transport rconn.Transport) (failures error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, s := range o.suites {
		if err := o.runSuite(ctx, s, filepath.Join(filepath.Dir(self), s.name), transport); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s on %s: %w", s, transport, err))
		}
	}
	return failures
}
