package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type netcat struct {
	listen, scan, numeric, verbose bool
	port                           string
	transports                     transportList
	timeout                        time.Duration
	idle                           seconds

	reports *printer
}

func ncCommand() *cli.Command {
	var nc netcat
	return &cli.Command{
		Name:      "nc",
		Usage:     "join standard input and output to one connection",
		UsageText: "rconn nc [options] HOST PORT\nrconn nc [options] -l [HOST] PORT\nrconn nc [options] -z HOST PORT[-PORT]...",
		Description: `Half-closes at the end of input, and exits when both directions have ended and
the peer has taken everything. The peer may be a C program on rsockets; to listen
for one, use -transports rdma, or set RCONN_RSOCKETS=1. Reports go to standard error;
without -v or -json, only a fallback, a failover or a refused peer is reported.
An address can also be one argument: HOST:PORT, [IPV6]:PORT or :PORT.

Examples:
  rconn nc -l 7000 >copy </dev/null
  rconn nc 192.0.2.1 7000 <file
  rconn nc -zv -transports rdma 192.0.2.1 7000-7003
  tar c dir | rconn nc -v -transports rdma 192.0.2.1:7000`,
		UseShortOptionHandling: true,
		HideHelpCommand:        true, // a host can be named "h"
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "listen", Aliases: []string{"l"}, Usage: "wait for one connection", Destination: &nc.listen},
			&cli.StringFlag{Name: "p", Usage: "with -l, listen on this `port`", Destination: &nc.port},
			&cli.BoolFlag{Name: "z", Usage: "only connect, and exit with 0 if any port is open", Destination: &nc.scan},
			&cli.GenericFlag{Name: "w", Usage: "give up a dial, or end an idle connection, after these `seconds`", Value: &nc.idle, DefaultText: "none"},
			&cli.BoolFlag{Name: "n", Usage: "look up no host name", Destination: &nc.numeric},
			&cli.BoolFlag{Name: "N", Usage: "half-close at the end of input, as is done anyway"},
			&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}, Usage: "report the peer, the transport and the bytes moved", Destination: &nc.verbose},
			transportsFlag("transports", "use this `list` of transports", &nc.transports),
			timeoutFlag(&nc.timeout),
		},
		Action: nc.run,
	}
}

func (nc *netcat) run(ctx context.Context, cmd *cli.Command) error {
	addresses, err := nc.addresses(cmd.Args().Slice())
	if err != nil {
		return err
	}
	config, err := nc.transports.config()
	if err != nil {
		return err
	}
	if cmd.IsSet("w") && !cmd.IsSet("timeout") {
		nc.timeout = time.Duration(nc.idle)
	}
	nc.reports = newPrinter(cmd, cmd.Root().ErrWriter)
	if nc.scan {
		err = nc.scanPorts(ctx, config, addresses)
	} else {
		err = nc.connect(ctx, config, addresses[0], standardStreams{cmd.Root().Reader, cmd.Root().Writer})
	}
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (nc *netcat) connect(ctx context.Context, config rconn.Config, address string, streams standardStreams) error {
	open := nc.dial
	if nc.listen {
		open = nc.accept
	}
	conn, err := open(ctx, config, address)
	if err != nil {
		return err
	}
	return nc.talk(ctx, conn, streams)
}

func (nc *netcat) dial(ctx context.Context, config rconn.Config, address string) (connection, error) {
	config.Logger = libraryLog{reports: nc.reports}.logger()
	return asConnection((&rconn.Dialer{Config: config, Timeout: nc.timeout}).DialContext(ctx, "tcp", address))
}

func (nc *netcat) accept(ctx context.Context, config rconn.Config, address string) (connection, error) {
	l, err := listen(ctx, config, address, nc.reports)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	status := newListening(l)
	nc.tell(status, status.Fallback != nil)
	return asConnection(l.Accept())
}

func (nc *netcat) talk(ctx context.Context, conn connection, streams standardStreams) error {
	far := peerOf(conn)
	nc.tell(connected{"connected", far}, far.Fallback != nil)

	start, relay := time.Now(), newRelay(streams, conn)
	err := nc.carry(ctx, relay, conn)
	if err == nil {
		err = conn.Close()
	} else {
		netconn.Reset(conn) // the peer must not take a part for the whole
	}
	nc.tell(moved{"ended", relay.forth.bytes.Load(), relay.back.bytes.Load(), time.Since(start)}, ctx.Err() != nil)
	return err
}

// carry returns nil once the peer has taken all that was read for it.
func (nc *netcat) carry(ctx context.Context, relay *relay, conn connection) error {
	limit := time.Duration(nc.idle)
	busy, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if limit > 0 {
		go func() { stop(relay.awaitIdle(busy, limit)) }()
	}
	err := relay.run(busy, 256*kib)
	// Where the peer never closes, idleness is netcat's usual way to end.
	if _, idle := errors.AsType[idleError](err); err != nil && (!idle || relay.holdsBytes()) {
		return err
	}
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	return drain(ctx, conn)
}

func (nc *netcat) tell(r report, unasked bool) {
	if unasked || nc.verbose || nc.reports.json {
		_ = nc.reports.print(r) // the data matters more than a report on it
	}
}

type standardStreams struct {
	io.Reader
	io.Writer
}

// CloseWrite lets the next program of a pipeline see the peer's EOF.
func (s standardStreams) CloseWrite() error {
	if closer, ok := s.Writer.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

type connected struct {
	Event string `json:"event"`
	Peer  peer   `json:"peer"`
}

func (c connected) lines() []string {
	return []string{c.Peer.Fallback.after("connected to " + c.Peer.String())}
}

type moved struct {
	Event    string        `json:"event"`
	Sent     int64         `json:"sent"`
	Received int64         `json:"received"`
	Duration time.Duration `json:"duration_ns"`
}

func (m moved) lines() []string {
	return []string{fmt.Sprintf("sent %d bytes and received %d in %v", m.Sent, m.Received, m.Duration.Round(time.Millisecond))}
}
