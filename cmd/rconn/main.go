// Rconn examines and measures RDMA connections, and carries other programs' bytes over
// them. `rconn help` lists its commands.
//
//	go install github.com/rdmaconn/rdmaconn/cmd/rconn@latest
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

func commands() []*cli.Command {
	return []*cli.Command{
		doctorCommand(),
		benchCommand(),
		statusCommand(),
		reportCommand(),
		traceCommand(),
		ncCommand(),
		proxyCommand(),
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	os.Exit(int(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)))
}

// run carries out one command line. Ctrl-C is the end of its context. Commands
// find the three streams in their cli.Command, and return their errors unprinted.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) status {
	root := &cli.Command{
		Name:        "rconn",
		Usage:       "look into RDMA connections, and carry bytes over them",
		UsageText:   "rconn COMMAND [options] [arguments]",
		Description: "`rconn help COMMAND` has examples. Options take one dash or two.\n\n" + statusHelp,
		Version:     version(),
		Flags:       []cli.Flag{&cli.BoolFlag{Name: jsonFlag, Usage: "report in JSON, one object to a line"}},
		Commands:    commands(),
		Action:      noCommand,

		Reader: stdin, Writer: stdout, ErrWriter: stderr,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // the default one exits
	}
	_ = root.Walk(func(cmd *cli.Command) error {
		cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
			return usagef("%w; see `%s -help`", err, cmd.FullName())
		}
		return nil
	})
	err := root.Run(ctx, append([]string{root.Name}, detachValues(args)...))
	if err != nil && !errors.Is(err, errSilent) {
		fmt.Fprintln(stderr, "rconn:", printable.Text(explain(err)))
	}
	return statusOf(err)
}

func noCommand(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usagef("unknown command %q; see `rconn help`", cmd.Args().First())
	}
	return cli.ShowRootCommandHelp(cmd)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}
