// Http runs an ordinary net/http server and client over rdmaconn.
//
// With no arguments it starts a server, sends it small and large requests,
// checks the bytes that come back, and says which transport carried them.
// If the machine has no RDMA, it does the same again on emulated adapters.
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
	host, hasRDMA := localHost(ctx)
	l, err := listen(out, net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	err = whileServing(ctx, l, func() error { return runClient(ctx, out, l.Addr().String()) })
	if err != nil || hasRDMA {
		return err
	}
	return runEmulated(ctx, out)
}

func whileServing(ctx context.Context, l net.Listener, client func() error) error {
	serving, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- serve(serving, l) }()

	err := client()
	stop()
	return errors.Join(err, <-served)
}

// localHost returns an address of this machine that has an RDMA device, because
// loopback never has one. If there is none, loopback will do for TCP.
func localHost(ctx context.Context) (host string, hasRDMA bool) {
	rdmaOnly := listener.Config{Transports: []rconn.Transport{rconn.RDMA}}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		network, ok := address.(*net.IPNet)
		if !ok || !network.IP.IsGlobalUnicast() {
			continue
		}
		if l, err := rdmaOnly.Listen(ctx, "tcp", net.JoinHostPort(network.IP.String(), "0")); err == nil {
			_ = l.Close()
			return network.IP.String(), true
		}
	}
	return "127.0.0.1", false
}
