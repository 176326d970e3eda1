package main

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/cmd/rconn/internal/doctor"
	"github.com/rdmaconn/rdmaconn/cmd/rconn/internal/redact"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// suiteProgram is the name that `go test -c ./integration` gives.
const suiteProgram = "integration.test"

// reportOptions are what the user of `rconn report` has chosen.
type reportOptions struct {
	file, suite, cases             string
	transports                     transportList
	port                           uint16
	maxConns                       int
	wait, limit, timeout, duration time.Duration
}

func reportCommand() *cli.Command {
	var o reportOptions
	span := func(name, usage string, usual time.Duration, to *time.Duration) cli.Flag {
		return &cli.DurationFlag{Name: name, Usage: usage, Value: usual, Destination: to, Validator: atLeast(time.Millisecond)}
	}
	return &cli.Command{
		Name:      "report",
		Usage:     "test and measure two hosts, and write a report to attach to an issue",
		UsageText: "rconn report [options] PEER",
		Description: `Start it on both hosts, each with the other's IP address on the RDMA network. They
run the doctor, the conformance suite and the benchmark in both directions, and
each writes the whole report, without host names, user names or addresses. A part
that fails is in the report too, and makes the exit status 1.

The suite is a program of its own, which is looked for beside this one. Build it in
the source tree with: CGO_ENABLED=0 go test -c ./integration

Examples:
  rconn report 192.0.2.2    # on 192.0.2.1
  rconn report 192.0.2.1    # on 192.0.2.2`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "o", Usage: "write the report to this `file`", Value: "rconn-report.md", Destination: &o.file},
			&cli.GenericFlag{
				Name: "transports", Usage: "test this `list` of transports", Value: &o.transports,
				DefaultText: "$RCONN_TRANSPORTS, else rdma,quic,tcp",
			},
			&cli.Uint16Flag{Name: "port", Usage: "meet on this TCP `port`", Value: 7480, Destination: &o.port, Validator: atLeast[uint16](1)},
			&cli.StringFlag{Name: "suite", Usage: "the suite's `program`", Destination: &o.suite, DefaultText: suiteProgram + " beside rconn"},
			&cli.StringFlag{
				Name: "cases", Usage: "run only the suite's cases that match this `pattern`", Destination: &o.cases,
				Validator: func(pattern string) error { _, err := regexp.Compile(pattern); return err },
			},
			&cli.IntFlag{
				Name: "max-conns", Usage: "let the peer measure with at most this `number` of connections",
				Value: usualMaxConns, Destination: &o.maxConns, Validator: atLeast(1),
			},
			span("duration", "take this `time` for each measurement", time.Second, &o.duration),
			span("timeout", "give the doctor's and the benchmark's dials this `time`", 10*time.Second, &o.timeout),
			span("wait", "wait this `time` for the other host to start", 4*time.Minute, &o.wait),
			span("limit", "stop a part that takes this `time`", 30*time.Minute, &o.limit),
		},
		Action: o.run,
	}
}

func (o *reportOptions) run(ctx context.Context, cmd *cli.Command) error {
	peer, err := peerAddress(cmd)
	if err != nil {
		return err
	}
	local := doctor.SourceFor(netip.AddrPortFrom(peer, o.port))
	if local == peer {
		return usagef("%v is this host's own address; give the other host's", peer)
	}
	config, err := o.transports.or(rconn.RDMA, rconn.QUIC, rconn.TCP).config()
	if err != nil {
		return err
	}
	o.transports = config.Transports
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if o.suite == "" {
		o.suite = filepath.Join(filepath.Dir(self), suiteProgram)
	} else if o.suite, err = filepath.Abs(o.suite); err != nil {
		return err
	}

	t := trial{reportOptions: *o, self: self, local: local, peer: peer, redactor: redact.Local(), reports: newPrinter(cmd, cmd.Root().Writer)}
	t.redactor.Directories = append(t.redactor.Directories, filepath.Dir(o.suite))
	switch err := t.run(ctx); {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return errInterrupted
	case !t.document.passed():
		return errors.New("not every part has passed; the report says why")
	}
	return nil
}

func peerAddress(cmd *cli.Command) (netip.Addr, error) {
	args, err := arguments(cmd, "the other host's address")
	if err != nil {
		return netip.Addr{}, err
	}
	peer, err := netip.ParseAddr(strings.Trim(args[0], "[] "))
	if peer = peer.Unmap(); err != nil || peer.IsUnspecified() || peer.IsMulticast() {
		return netip.Addr{}, usagef("%q: want the other host's IP address on the RDMA network, without a port", args[0])
	}
	return peer, nil
}
