package main

import (
	"context"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type proxy struct {
	from, to transportList
	maxConns int
	idle     time.Duration
	buffer   size

	dialer  rconn.Dialer
	target  string
	reports *printer
}

func proxyCommand() *cli.Command {
	p := proxy{buffer: 64 * kib}
	return &cli.Command{
		Name:      "proxy",
		Usage:     "forward connections from any transport to any other",
		UsageText: "rconn proxy [options] [HOST]:PORT TARGET:PORT",
		Description: `Dials the target for each client, and carries bytes, half-closes and resets both
ways. A client cannot choose the target. Runs until Ctrl-C, which resets what
is still open. For C clients on rsockets, use -from rdma, or set RCONN_RSOCKETS=1.

Examples, which put a Redis client and server on RDMA:
  rconn proxy -from rdma -to tcp 192.0.2.1:7000 127.0.0.1:6379    (beside the server)
  rconn proxy -from tcp -to rdma 127.0.0.1:6379 192.0.2.1:7000    (beside the client)`,
		Flags: []cli.Flag{
			transportsFlag("from", "take clients on this `list` of transports", &p.from),
			transportsFlag("to", "dial the target with this `list` of transports", &p.to),
			&cli.IntFlag{
				Name: "max-conns", Usage: "serve this `number` of clients at once; the others wait",
				Value: 256, Destination: &p.maxConns, Validator: atLeast(1),
			},
			&cli.DurationFlag{
				Name: "idle", Usage: "reset a connection that moves nothing for this `time`; 0 never does",
				Value: time.Hour, Destination: &p.idle, Validator: atLeast[time.Duration](0),
			},
			&cli.GenericFlag{Name: "buffer", Usage: "hold this `size` for each direction of a connection", Value: &p.buffer},
			timeoutFlag(&p.dialer.Timeout),
		},
		Action: p.run,
	}
}

func (p *proxy) run(ctx context.Context, cmd *cli.Command) error {
	args, err := arguments(cmd, "the address to listen on", "the target")
	if err != nil {
		return err
	}
	if err := checkListenAddress(args[0]); err != nil {
		return err
	}
	if err := checkDialAddress(args[1]); err != nil {
		return err
	}
	from, err := p.from.config()
	if err != nil {
		return err
	}
	if p.dialer.Config, err = p.to.config(); err != nil {
		return err
	}
	p.target, p.reports = args[1], newPrinter(cmd, cmd.Root().Writer)
	p.dialer.Logger = libraryLog{reports: p.reports}.logger()

	l, err := listen(ctx, from, args[0], p.reports)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := p.reports.print(newListening(l)); err != nil {
		return err
	}
	totals := &proxyTotals{Event: "totals"}
	serve(ctx, l, p.maxConns, p.reports, func(id int, client connection) {
		outcome := p.forward(ctx, id, client)
		totals.add(outcome)
		_ = p.reports.print(outcome)
	})
	return p.reports.print(totals)
}

func (p *proxy) forward(ctx context.Context, id int, client connection) forwardEnded {
	outcome, start := forwardEnded{Event: "ended", ID: id, Client: peerOf(client)}, time.Now()
	target, err := asConnection(p.dialer.DialContext(ctx, "tcp", p.target))
	if err != nil {
		netconn.Reset(client)
	} else {
		_ = p.reports.print(forwardBegan{"connected", id, outcome.Client, peerOf(target)})
		outcome.Sent, outcome.Received, err = p.join(ctx, client, target)
	}
	if err != nil {
		outcome.Error = explain(err)
	}
	outcome.Duration = time.Since(start)
	return outcome
}

// join relays, and then closes both connections.
func (p *proxy) join(ctx context.Context, client, target connection) (sent, received int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	relay := newRelay(client, target)
	if p.idle > 0 {
		go func() { cancel(relay.awaitIdle(ctx, p.idle)) }()
	}

	err = relay.run(ctx, p.buffer)
	for _, conn := range []connection{client, target} {
		if err == nil {
			err = drain(ctx, conn)
		}
	}
	for _, conn := range []connection{client, target} {
		if err == nil {
			_ = conn.Close() // it has nothing left to deliver
		} else {
			netconn.Reset(conn)
		}
	}
	return relay.forth.bytes.Load(), relay.back.bytes.Load(), err
}
