package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/trace"
)

type tracing struct {
	config   trace.Config
	buffer   size
	duration time.Duration
}

func traceCommand() *cli.Command {
	t := tracing{buffer: 4 * mib}
	return &cli.Command{
		Name:      "trace",
		Usage:     "show every process's RDMA connections, step by step",
		UsageText: "rconn trace [options]",
		Description: `Shows connects, rejections, disconnects and QP errors as the kernel sees them,
until Ctrl-C. Needs root, and Linux with BTF.

Examples:
  sudo rconn trace
  sudo rconn trace -port 7471
  sudo rconn trace -process rstream -duration 1m -json`,
		Flags: []cli.Flag{
			&cli.Uint16Flag{
				Name: "port", Usage: "show only connections with this `port` at either end",
				Destination: &t.config.Port, HideDefault: true, Validator: atLeast[uint16](1),
			},
			&cli.IntFlag{
				Name: "pid", Usage: "show only connections that the process with this `ID` owns",
				Destination: &t.config.PID, HideDefault: true, Validator: atLeast(1),
			},
			&cli.StringFlag{Name: "process", Usage: "show only connections that processes of this `name` own", Destination: &t.config.Process},
			&cli.DurationFlag{
				Name: "duration", Usage: "stop after this `time`",
				Destination: &t.duration, HideDefault: true, Validator: atLeast(time.Millisecond),
			},
			&cli.GenericFlag{Name: "buffer", Usage: "let the kernel hold this `size` of unread events", Value: &t.buffer},
		},
		Action: t.run,
	}
}

func (t *tracing) run(ctx context.Context, cmd *cli.Command) error {
	if _, err := arguments(cmd); err != nil {
		return err
	}
	t.config.BufferSize = int(t.buffer)
	tracer, err := trace.Start(t.config)
	for _, lack := range []error{trace.ErrNoPrivilege, trace.ErrNoBTF, trace.ErrNoTracepoint, errors.ErrUnsupported} {
		if errors.Is(err, lack) {
			return statusError{statusUnavailable, err}
		}
	}
	if err != nil {
		return err
	}
	defer tracer.Close()
	if t.duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.duration)
		defer cancel()
	}
	return showTrace(ctx, tracer, newPrinter(cmd, cmd.Root().Writer))
}

func showTrace(ctx context.Context, tracer *trace.Tracer, reports *printer) error {
	began, totals := traceBegan{Event: "tracing"}, traceTotals{Event: "totals"}
	for _, gap := range tracer.Gaps() {
		began.Gaps = append(began.Gaps, gap.Error())
	}
	if err := reports.print(began); err != nil {
		return err
	}
	for event, err := range tracer.Events(ctx) {
		if err == nil {
			err = reports.print(newTraceEvent(event))
		}
		if err != nil {
			return err
		}
		if totals.Lost += event.Lost; event.Step != trace.Lost {
			totals.Events++
		}
	}
	return reports.print(totals)
}

type traceBegan struct {
	Event string   `json:"event"`
	Gaps  []string `json:"gaps,omitempty"`
}

const traceColumns = "%-15s %5s %10s  %-20s %-16s %s"

func (t traceBegan) lines() []string {
	return append(t.Gaps, fmt.Sprintf(traceColumns, "TIME", "CONN", "DELTA", "OWNER", "STEP", "DETAILS"))
}

type traceTotals struct {
	Event  string `json:"event"`
	Events uint64 `json:"events"`
	Lost   uint64 `json:"lost"`
}

func (t traceTotals) lines() []string {
	return []string{fmt.Sprintf("events: %d shown, %d lost", t.Events, t.Lost)}
}

type traceEvent struct {
	Event       trace.Step     `json:"event"`
	Time        time.Time      `json:"time"`
	Connection  int            `json:"connection,omitempty"`
	Elapsed     time.Duration  `json:"elapsed_ns,omitempty"`
	Delta       time.Duration  `json:"delta_ns,omitempty"`
	PID         int            `json:"pid,omitempty"`
	Process     string         `json:"process,omitempty"`
	Local       netip.AddrPort `json:"local,omitzero"`
	Remote      netip.AddrPort `json:"remote,omitzero"`
	Device      string         `json:"device,omitempty"`
	QP          uint32         `json:"qp,omitempty"`
	Reason      string         `json:"reason,omitempty"`
	Code        int            `json:"code,omitempty"`
	PrivateData string         `json:"private_data,omitempty"`
	Lost        uint64         `json:"lost,omitempty"`

	data []byte
}

func newTraceEvent(e trace.Event) traceEvent {
	return traceEvent{
		Event: e.Step, Time: e.Time, Connection: e.Connection, Elapsed: e.Elapsed, Delta: e.Delta,
		PID: e.PID, Process: e.Process, Local: e.Local, Remote: e.Remote, Device: e.Device, QP: e.QP,
		Reason: e.Reason, Code: e.Code, PrivateData: hex.EncodeToString(e.PrivateData), Lost: e.Lost, data: e.PrivateData,
	}
}

func (e traceEvent) lines() []string {
	connection, delta, owner := "-", "", "-"
	if e.Connection != 0 {
		connection = fmt.Sprintf("#%d", e.Connection)
	}
	if e.Elapsed != 0 {
		delta = "+" + brief(e.Delta)
	}
	if e.PID != 0 {
		owner = fmt.Sprintf("%s[%d]", e.Process, e.PID)
	} else if e.Process != "" {
		owner = e.Process + "[kernel]"
	}
	return []string{fmt.Sprintf(traceColumns, e.Time.Format("15:04:05.000000"), connection, delta, owner, e.Event, e.details())}
}

func (e traceEvent) details() string {
	var details strings.Builder
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			fmt.Fprintf(&details, format, args...)
		}
	}
	// A rejection's data is often a message; the rest is for programs.
	message := bytes.TrimRight(e.data, "\x00")
	add(e.Local.IsValid(), "%v ", e.Local)
	add(e.Remote.Port() != 0, "peer %v ", e.Remote)
	add(e.Remote.Port() == 0 && e.Remote.IsValid() && !e.Remote.Addr().IsUnspecified(), "peer %v ", e.Remote.Addr())
	add(e.Device != "", "%s ", e.Device)
	add(e.QP != 0, "qp %d ", e.QP)
	add(e.Event == trace.Established, "after %s ", brief(e.Elapsed))
	add(e.Reason != "", "- %s ", e.Reason)
	add(e.Code != 0, "(%d) ", e.Code)
	add(e.Event == trace.Rejected && len(message) > 0, "data %+q", message)
	add(e.Lost != 0, "%d events; a larger -buffer would help", e.Lost)
	return strings.TrimSpace(details.String())
}
