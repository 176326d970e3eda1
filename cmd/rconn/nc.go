package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type netcat struct {
	listen, verbose bool
	transports      transportList
	timeout         time.Duration

	reports *printer
}

func ncCommand() *cli.Command {
	var nc netcat
	return &cli.Command{
		Name:      "nc",
		Usage:     "join standard input and output to one connection",
		UsageText: "rconn nc [options] HOST:PORT\nrconn nc [options] -l [HOST]:PORT",
		Description: `Half-closes at the end of input, and exits when both directions have ended and
the peer has taken everything. The peer may be a C program on rsockets; to listen
for one, use -transports rdma, or set RCONN_RSOCKETS=1. Reports go to standard error;
without -v or -json, only a fallback, a failover or a refused peer is reported.

Examples:
  rconn nc -l :7000 >copy </dev/null
  rconn nc 192.0.2.1:7000 <file
  tar c dir | rconn nc -v -transports rdma 192.0.2.1:7000`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "listen", Aliases: []string{"l"}, Usage: "wait for one connection", Destination: &nc.listen},
			&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}, Usage: "report the peer, the transport and the bytes moved", Destination: &nc.verbose},
			transportsFlag("transports", "use this `list` of transports", &nc.transports),
			timeoutFlag(&nc.timeout),
		},
		Action: nc.run,
	}
}

func (nc *netcat) run(ctx context.Context, cmd *cli.Command) error {
	args, err := arguments(cmd, "the address")
	if err != nil {
		return err
	}
	config, err := nc.transports.config()
	if err != nil {
		return err
	}
	nc.reports = newPrinter(cmd, cmd.Root().ErrWriter)
	open := nc.dial
	if nc.listen {
		open = nc.accept
	}
	conn, err := open(ctx, config, args[0])
	if err == nil {
		err = nc.talk(ctx, conn, standardStreams{cmd.Root().Reader, cmd.Root().Writer})
	}
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (nc *netcat) dial(ctx context.Context, config rconn.Config, address string) (connection, error) {
	if err := checkDialAddress(address); err != nil {
		return nil, err
	}
	config.Logger = slog.New(libraryLog{reports: nc.reports})
	return asConnection((&rconn.Dialer{Config: config, Timeout: nc.timeout}).DialContext(ctx, "tcp", address))
}

func (nc *netcat) accept(ctx context.Context, config rconn.Config, address string) (connection, error) {
	if err := checkListenAddress(address); err != nil {
		return nil, err
	}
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
	err := relay.run(ctx, 256*kib)
	if err == nil {
		err = drain(ctx, conn)
	}
	if err == nil {
		err = conn.Close()
	} else {
		netconn.Reset(conn) // the peer must not take a part for the whole
	}
	nc.tell(moved{"ended", relay.forth.bytes.Load(), relay.back.bytes.Load(), time.Since(start)}, ctx.Err() != nil)
	return err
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
