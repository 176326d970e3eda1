//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func (j job) serveHTTP(l net.Listener) error {
	body := make([]byte, j.Work.Size)
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
}

func (j job) connectForHTTP() ([]lane, error) {
	client := http.Client{Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return j.dial(ctx) },
		MaxIdleConnsPerHost: j.Work.Parallel,
	}}
	return slices.Repeat([]lane{repeated(func() error {
		response, err := client.Get("http://bench.invalid/") // the name is never looked up
		if err != nil {
			return err
		}
		size, err := io.Copy(io.Discard, response.Body)
		if err == nil && size != int64(j.Work.Size) {
			err = fmt.Errorf("the server answered %s, with %d bytes", response.Status, size)
		}
		return errors.Join(err, response.Body.Close())
	})}, j.Work.Parallel), nil
}

// service is what a gRPC call asks about. The health check needs no generated code.
func (j job) service() string { return strings.Repeat("s", j.Work.Size) }

func (j job) serveGRPC(l net.Listener) error {
	server, checks := grpc.NewServer(), health.NewServer()
	checks.SetServingStatus(j.service(), grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(server, checks)
	return server.Serve(l)
}

func (j job) connectForGRPC() ([]lane, error) {
	conn, err := grpc.NewClient("passthrough:///bench.invalid", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return j.dial(ctx) }))
	if err != nil {
		return nil, err
	}
	client, request := grpc_health_v1.NewHealthClient(conn), &grpc_health_v1.HealthCheckRequest{Service: j.service()}
	return slices.Repeat([]lane{repeated(func() error {
		_, err := client.Check(context.Background(), request)
		return err
	})}, j.Work.Parallel), nil
}
