package main

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"
)

func TestBothCallsSayTheirTransport(t *testing.T) {
	for setting, transport := range map[string]string{"rdma,tcp": "tcp", "rdma,quic": "quic"} {
		t.Setenv("RCONN_TRANSPORTS", setting)
		var report strings.Builder
		require.NoError(t, runBoth(t.Context(), &report))
		assert.Contains(t, report.String(), "transport: "+transport+"\n")
		assert.Equal(t, 2, strings.Count(report.String(), "all bytes correct"))
	}
}

type forgetful struct{ echo }

func (forgetful) UnaryCall(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{}, nil
}

func TestWrongBytesAreAnError(t *testing.T) {
	t.Setenv("RCONN_TRANSPORTS", "tcp")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, forgetful{})
	go func() { _ = server.Serve(l) }()
	defer server.Stop()
	require.ErrorContains(t, runClient(t.Context(), new(strings.Builder), l.Addr().String()), "other bytes")
}
