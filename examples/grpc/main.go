// Grpc runs an ordinary gRPC server and client over rdmaconn. The client makes a
// unary call and a streaming one, and says which transport carried them.
//
// With no arguments both run here, on loopback, which never has RDMA. For two hosts:
//
//	go run ./examples/grpc -listen :8080
//	go run ./examples/grpc -connect 192.0.2.1:8080
//
// The service is gRPC's own test service, so nothing has to be generated.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/rdmaconn/rdmaconn/listener"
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
	context.AfterFunc(ctx, stop) // a second interrupt does not wait for calls to end
	var err error
	switch {
	case *listen != "":
		err = runServer(ctx, os.Stdout, *listen)
	case *connect != "":
		err = runClient(ctx, os.Stdout, *connect)
	default:
		err = runBoth(ctx, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runServer(ctx context.Context, out io.Writer, address string) error {
	l, err := listener.Listen("tcp", address) // was net.Listen
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "serving on", l.Addr())
	return serve(ctx, l)
}

func runBoth(ctx context.Context, out io.Writer) error {
	l, err := listener.Listen("tcp", "127.0.0.1:0")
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
