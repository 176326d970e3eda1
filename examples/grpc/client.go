package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func runClient(ctx context.Context, out io.Writer, address string) error {
	var transport atomic.Pointer[rconn.Transport]
	transport.Store(new(rconn.TCP))
	// The dialer is all that differs from a client on TCP.
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := rconn.DialContext(ctx, "tcp", address)
		if err == nil {
			transport.Store(new(rconn.TransportOf(conn)))
		}
		return conn, err
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if direct(address) {
		options = append(options, grpc.WithContextDialer(dial))
	}
	channel, err := grpc.NewClient(address, options...)
	if err != nil {
		return err
	}
	defer channel.Close()
	client := pb.NewTestServiceClient(channel)

	if err := unaryCall(ctx, client); err != nil {
		return fmt.Errorf("unary call: %w", err)
	}
	fmt.Fprintln(out, "transport:", *transport.Load())
	fmt.Fprintln(out, "unary call: all bytes correct")
	if err := streamingCall(ctx, client); err != nil {
		return fmt.Errorf("streaming call: %w", err)
	}
	fmt.Fprintf(out, "streaming call, %d messages each way: all bytes correct\n", messages)
	return nil
}

// direct reports whether no HTTPS_PROXY applies. With a dialer, gRPC would go round it.
func direct(address string) bool {
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	return proxy == nil && err == nil
}

func unaryCall(ctx context.Context, client pb.TestServiceClient) error {
	response, err := client.UnaryCall(ctx, &pb.SimpleRequest{Payload: payload(1)})
	if err != nil {
		return err
	}
	return check(1, response.GetPayload())
}

const messages = 32

// streamingCall receives while it sends.
func streamingCall(ctx context.Context, client pb.TestServiceClient) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.FullDuplexCall(ctx)
	if err != nil {
		return err
	}
	go func() { // if sending fails, Recv says why
		for i := range messages {
			if stream.Send(&pb.StreamingOutputCallRequest{Payload: payload(i)}) != nil {
				return
			}
		}
		_ = stream.CloseSend()
	}()
	for i := 0; ; i++ {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) && i == messages {
			return nil
		}
		if err != nil {
			return err
		}
		if err := check(i, response.GetPayload()); err != nil {
			return err
		}
	}
}

func payload(number int) *pb.Payload {
	return &pb.Payload{Body: bytes.Repeat([]byte{byte(number)}, number<<10)}
}

func check(number int, got *pb.Payload) error {
	if !bytes.Equal(got.GetBody(), payload(number).GetBody()) {
		return fmt.Errorf("message %d came back with other bytes", number)
	}
	return nil
}
