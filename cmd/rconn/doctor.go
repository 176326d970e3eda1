package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/cmd/rconn/internal/doctor"
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:      "doctor",
		Usage:     "find out why this host, or the way to a peer, has no RDMA",
		UsageText: "rconn doctor [options] [HOST:PORT]",
		Description: `Lists the devices, and checks modules, permissions, memlock, links, the self-test
and the RCONN_ variables. With a peer it shows the route, tries each transport, checks
that TCP and RDMA reach the same listener, looks for a mismatch of MTUs, and probes the
path for a few seconds. The peer is any rdmaconn or rsockets server; it sees connections
that end without a byte. Each problem comes with its cure. It changes nothing.

Run it as the user, and in the container or unit, that your program runs in.
It exits with 3 for a problem on this host, and 1 for one on the way to the peer.

Examples:
  rconn doctor
  rconn doctor 192.0.2.1:7000
  rconn doctor -json | jq -r 'select(.event == "problem").cure.shell'`,
		Flags: []cli.Flag{&cli.DurationFlag{
			Name: "timeout", Usage: "wait this `time` for each of the peer's answers",
			Value: 5 * time.Second, Validator: atLeast(time.Millisecond),
		}},
		Action: runDoctor,
	}
}

func runDoctor(ctx context.Context, cmd *cli.Command) error {
	address, err := peerToExamine(ctx, cmd)
	if err != nil {
		return err
	}
	examiner, out := doctor.Doctor{Root: "/"}, newPrinter(cmd, cmd.Root().Writer)
	host := examiner.Host(ctx)
	if err := out.print(hostReport{"host", host}); err != nil {
		return err
	}
	problems := host.Problems
	if address.IsValid() && ctx.Err() == nil {
		peer := examiner.Peer(ctx, host, address, cmd.Duration("timeout"))
		if err := out.print(peerReport{"peer", peer}); err != nil {
			return err
		}
		problems = slices.Concat(problems, peer.Problems)
	}

	var causes []string
	for _, problem := range problems {
		if err := out.print(problemReport{"problem", problem}); err != nil {
			return err
		}
		if !problem.Warning && !slices.Contains(causes, string(problem.Cause)) {
			causes = append(causes, string(problem.Cause))
		}
	}
	switch found := errors.New("found " + strings.Join(causes, ", ")); {
	case ctx.Err() != nil:
		return errInterrupted
	case !host.Usable():
		return statusError{statusUnavailable, found}
	case len(causes) > 0:
		return found
	}
	return out.print(healthy{"healthy"})
}

// peerToExamine returns the zero value if there is none.
func peerToExamine(ctx context.Context, cmd *cli.Command) (netip.AddrPort, error) {
	if !cmd.Args().Present() {
		return netip.AddrPort{}, nil
	}
	args, err := arguments(cmd, "the peer")
	if err == nil {
		err = checkDialAddress(args[0])
	}
	if err != nil {
		return netip.AddrPort{}, err
	}
	addresses, err := transport.Resolve(ctx, nil, "tcp", args[0])
	if ctx.Err() != nil {
		return netip.AddrPort{}, errInterrupted
	} else if err != nil {
		return netip.AddrPort{}, err
	}
	return addresses[0], nil
}

type hostReport struct {
	Event string `json:"event"`
	doctor.Host
}

func (h hostReport) lines() []string {
	lines := []string{"kernel   " + h.Kernel, "memlock  " + describeMemlock(h.Memlock)}
	if h.Kernel == "" { // not Linux
		lines = nil
	}
	if h.Transports != nil {
		lines = append(lines, "uses     "+strings.Trim(fmt.Sprint(h.Transports), "[]"))
	}
	for _, device := range h.Devices {
		title := fmt.Sprintf("device   %s, driver %s", device.Name, device.Driver)
		if len(device.Interfaces) > 0 {
			title += ", on " + strings.Join(device.Interfaces, " ")
		}
		if device.IWARP {
			title += "; iWARP, which only the transport iwarp uses"
		}
		lines = append(lines, title)
		if device.Backend != "" {
			lines = append(lines, fmt.Sprintf("  back end   %s, checked against %s", device.Backend, device.CheckedAgainst))
		}
		if device.Backend == driver.BridgeName {
			lines = append(lines, "             a program needs "+doctor.BridgeImport)
		}
		for _, port := range device.Ports {
			lines = append(lines, describePort(port)...)
		}
		lines = append(lines, "  self-test  "+string(device.SelfTest))
	}
	return lines
}

func describeMemlock(limit doctor.Allowance) string {
	switch bytes := units.BytesSize(float64(limit.Bytes)); {
	case limit.Unlimited:
		return "unlimited"
	case limit.Exempt:
		return fmt.Sprintf("%s, which CAP_IPC_LOCK lifts; without that, about %d queue pairs", bytes, limit.Connections)
	default:
		return fmt.Sprintf("%s, for about %d queue pairs", bytes, limit.Connections)
	}
}

func describePort(port doctor.Port) []string {
	state := "down"
	if port.Active {
		state = "active"
	}
	lines := []string{fmt.Sprintf("  port %-5d %s, %s, MTU %d", port.Number, state, port.Link, port.MTU)}
	if port.LID != 0 {
		lines[0] += fmt.Sprint(", LID ", port.LID)
	}
	for _, gid := range port.GIDs {
		lines = append(lines, "    GID      "+gid)
	}
	return lines
}

type peerReport struct {
	Event string `json:"event"`
	doctor.Peer
}

func (p peerReport) lines() []string {
	lines := []string{fmt.Sprint("peer     ", p.Address), "  route      " + describeRoute(p.Route)}
	for _, try := range p.Tries {
		outcome := try.Error
		if outcome == "" {
			outcome = fmt.Sprint("connected in ", brief(try.Duration))
		}
		lines = append(lines, fmt.Sprintf("  %-10s %s", try.Transport, outcome))
	}
	switch message := p.Message; {
	case message == nil:
	case message.Lost > 0:
		lines = append(lines, fmt.Sprintf("  message    %d bytes were lost", message.Lost))
	case message.Error != "":
		lines = append(lines, fmt.Sprintf("  message    not tested beyond %d bytes: %s", message.Arrived, message.Error))
	default:
		lines = append(lines, fmt.Sprintf("  message    %d bytes arrived", message.Arrived))
	}
	if path := p.Path; path != nil {
		lines = append(lines, fmt.Sprintf("  path       probes: %d, stalls: %d, broken queue pairs: %d", path.Probes, path.Stalls, path.Breaks))
	}
	return lines
}

func describeRoute(route doctor.Route) string {
	if !route.Source.IsValid() {
		return "none"
	}
	text := fmt.Sprintf("from %v on %s, MTU %d", route.Source, route.Interface, route.MTU)
	if route.PeerMTU > 0 {
		text += fmt.Sprintf(" (the peer's is %d)", route.PeerMTU)
	}
	if route.Device == "" {
		return text + ", not over RDMA"
	}
	return text + ", through " + route.Device
}

type problemReport struct {
	Event string `json:"event"`
	doctor.Problem
}

func (p problemReport) lines() []string {
	kind, advice := "PROBLEM", p.Cure.Advice
	if p.Warning {
		kind = "warning"
	}
	if p.Cure.OnPeer {
		advice = "on the peer: " + advice
	}
	return []string{
		"", fmt.Sprintf("%s  %s: %s", kind, p.Cause, p.Text),
		"  cure       " + advice,
		"  shell      " + p.Cure.Shell,
		"  systemd    " + p.Cure.Systemd,
		"  Docker     " + p.Cure.Docker,
		"  Kubernetes " + p.Cure.Kubernetes,
	}
}

type healthy struct {
	Event string `json:"event"`
}

func (healthy) lines() []string { return []string{"", "RDMA works."} }
