package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// usualMaxConns has room for manyConnections.
const usualMaxConns = 1024

func benchCommand() *cli.Command {
	var transports transportList
	client, server := benchClient{sizes: sizeList{64, 4 * kib, mib}}, benchServer{maxSize: 16 * mib}
	const ofClient, ofServer = "The client:", "The server:"
	clientFlags := []cli.Flag{
		&cli.GenericFlag{Category: ofClient, Name: "sizes", Usage: "measure with this `list` of message sizes", Value: &client.sizes},
		&cli.IntSliceFlag{
			Category: ofClient, Name: "conns", Usage: "measure with this `list` of connection counts",
			Value: []int{1}, Destination: &client.conns,
			Validator: func(counts []int) error { return atLeast(1)(slices.Min(append(counts, 1))) },
		},
		&cli.IntFlag{
			Category: ofClient, Name: "dials", Usage: "time at most this `number` of dials for a row; 0 leaves those rows out",
			Value: 1000, Destination: &client.dials, Validator: atLeast(0),
		},
		&cli.DurationFlag{
			Category: ofClient, Name: "duration", Usage: "take this `time` for each latency, throughput and row of dials",
			Value: time.Second, Destination: &client.duration, Validator: atLeast(time.Millisecond),
		},
		&cli.DurationFlag{
			Category: ofClient, Name: "timeout", Usage: "give a transport up if a dial takes this `time`",
			Value: 5 * time.Second, Destination: &client.timeout, Validator: atLeast(time.Millisecond),
		},
	}
	serverFlags := []cli.Flag{
		&cli.GenericFlag{Category: ofServer, Name: "max-size", Usage: "refuse messages above this `size`", Value: &server.maxSize},
		&cli.IntFlag{
			Category: ofServer, Name: "max-conns", Usage: "serve this `number` of connections at once",
			Value: usualMaxConns, Destination: &server.maxConns, Validator: atLeast(1),
		},
		&cli.DurationFlag{
			Category: ofServer, Name: "max-duration", Usage: "refuse a measurement longer than this `time`",
			Value: time.Minute, Destination: &server.maxDuration, Validator: atLeast(time.Millisecond),
		},
	}
	return &cli.Command{
		Name:      "bench",
		Usage:     "measure latency, throughput, dials and CPU, on each transport side by side",
		UsageText: "rconn bench [options] HOST:PORT\nrconn bench [options] -l [HOST]:PORT",
		Description: `Latency is the round trip of one message and its echo. Throughput is one way, to the
server, and counts what the server has read. CPU is the client's + the server's, for
one operation. Without -sizes and -conns there are also rows for 64 and 1000
connections. A transport that cannot be had is reported and left out; it never
falls back. The server runs until Ctrl-C.

Examples:
  rconn bench -l :7471
  rconn bench 192.0.2.1:7471
  rconn bench -transports rdma,tcp -sizes 64,64k -conns 1,16 -duration 5s 192.0.2.1:7471`,
		Flags: slices.Concat([]cli.Flag{
			&cli.BoolFlag{Name: "listen", Aliases: []string{"l"}, Usage: "be the server"},
			&cli.GenericFlag{
				Name: "transports", Usage: "use this `list` of transports", Value: &transports,
				DefaultText: "$RCONN_TRANSPORTS, else rdma,shm,quic,tcp",
			},
		}, clientFlags, serverFlags),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			role, run, foreign := "server", client.run, serverFlags
			if cmd.Bool("listen") {
				role, run, foreign = "client", server.run, clientFlags
			}
			for _, flag := range foreign {
				if flag.IsSet() {
					return usagef("-%s is for the %s; see `%s -help`", flag.Names()[0], role, cmd.FullName())
				}
			}
			args, err := arguments(cmd, "the address")
			if err != nil {
				return err
			}
			config, err := transports.or(rconn.RDMA, rconn.SHM, rconn.QUIC, rconn.TCP).config()
			if err != nil {
				return err
			}
			return run(ctx, cmd, config, args[0])
		},
	}
}

// A sizeList is the value of a cli.GenericFlag, such as "64,4k".
type sizeList []size

func (l *sizeList) Set(text string) error {
	*l = nil
	for word := range strings.SplitSeq(text, ",") {
		var one size
		if err := one.Set(strings.TrimSpace(word)); err != nil {
			return fmt.Errorf("%q: %w", word, err)
		}
		*l = append(*l, one)
	}
	return nil
}

func (l *sizeList) Get() any { return *l }

func (l sizeList) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]size(l)), "[]"), " ", ",")
}
