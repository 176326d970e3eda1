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

func (w workload) serveHTTP(l net.Listener) error {
	body := make([]byte, w.Size)
	return http.Serve(l, http.HandlerFunc(func(to http.ResponseWriter, _ *http.Request) { _, _ = to.Write(body) }))
}

func (w workload) connectForHTTP(c client) ([]lane, error) {
	web := http.Client{Transport: &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return c.dial() },
		MaxIdleConnsPerHost: w.Parallel,
	}}
	return slices.Repeat([]lane{w.repeated(func() error {
		response, err := web.Get("http://bench.invalid/") // the name is never looked up
		if err != nil {
			return err
		}
		size, err := io.Copy(io.Discard, response.Body)
		if err == nil && size != int64(w.Size) {
			err = fmt.Errorf("the server answered %s, with %d bytes", response.Status, size)
		}
		return errors.Join(err, response.Body.Close())
	})}, w.Parallel), nil
}

// service is what a gRPC call asks about. The health check needs no generated code.
func (w workload) service() string { return strings.Repeat("s", w.Size) }

func (w workload) serveGRPC(l net.Listener) error {
	server, checks := grpc.NewServer(), health.NewServer()
	checks.SetServingStatus(w.service(), grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(server, checks)
	return server.Serve(l)
}

func (w workload) connectForGRPC(c client) ([]lane, error) {
	conn, err := grpc.NewClient("passthrough:///bench.invalid", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return c.dial() }))
	if err != nil {
		return nil, err
	}
	checks, request := grpc_health_v1.NewHealthClient(conn), &grpc_health_v1.HealthCheckRequest{Service: w.service()}
	return slices.Repeat([]lane{w.repeated(func() error {
		_, err := checks.Check(context.Background(), request)
		return err
	})}, w.Parallel), nil
}
