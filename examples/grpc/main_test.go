package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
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

func TestMain(m *testing.M) {
	if os.Getenv("RUN_EXAMPLE") != "" {
		main()
		return
	}
	m.Run()
}

// The client is a process of its own, because package http reads the environment once.
func TestProxyInTheEnvironmentIsUsed(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = serve(t.Context(), l) }()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "CONNECT server.test:50051", r.Method+" "+r.Host)
		back, err := net.Dial("tcp", l.Addr().String())
		front, _, failure := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) && assert.NoError(t, failure) {
			defer back.Close()
			_, _ = io.WriteString(front, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(front, back) }()
			_, _ = io.Copy(back, front)
		}
	}))
	defer proxy.Close()

	client := exec.CommandContext(t.Context(), os.Args[0], "-connect", "server.test:50051")
	client.Env = []string{"RUN_EXAMPLE=1", "HTTPS_PROXY=" + proxy.URL}
	report, err := client.CombinedOutput()
	require.NoError(t, err, string(report))
	assert.Equal(t, 2, strings.Count(string(report), "all bytes correct"))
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
