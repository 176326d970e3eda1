// Http runs an ordinary net/http server and client over rdmaconn.
//
// With no arguments it starts a server, sends it small and large requests,
// checks the bytes that come back, and says which transport carried them.
// For two hosts:
//
//	go run ./examples/http -listen :8080
//	go run ./examples/http -connect 192.0.2.1:8080
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func main() {
	listen := flag.String("listen", "", "run only the server, on this `address`, until interrupted")
	connect := flag.String("connect", "", "run only the client, against the server at this `address`")
	flag.Parse()
	if flag.NArg() > 0 || *listen != "" && *connect != "" {
		fmt.Fprintln(os.Stderr, "give -listen, or -connect, or nothing")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	switch {
	case *listen != "":
		err = runServer(ctx, os.Stdout, *listen)
	case *connect != "":
		err = runClient(ctx, os.Stdout, *connect)
	default:
		err = runBoth(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runBoth(ctx context.Context, out io.Writer) error {
	l, err := listen(out, net.JoinHostPort(localHost(ctx), "0"))
	if err != nil {
		return err
	}
	serving, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- serve(serving, l) }()

	err = runClient(ctx, out, l.Addr().String())
	stop()
	return errors.Join(err, <-served)
}

// localHost returns an address of this machine that has an RDMA device, because
// loopback never has one. If there is none, loopback will do for TCP.
func localHost(ctx context.Context) string {
	rdmaOnly := listener.Config{Transports: []rconn.Transport{rconn.RDMA}}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		network, ok := address.(*net.IPNet)
		if !ok || !network.IP.IsGlobalUnicast() {
			continue
		}
		if l, err := rdmaOnly.Listen(ctx, "tcp", net.JoinHostPort(network.IP.String(), "0")); err == nil {
			_ = l.Close()
			return network.IP.String()
		}
	}
	return "127.0.0.1"
}
