package integration

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

func TestKernelGRPCExample(t *testing.T) {
	needKernel(t)
	t.Setenv("RCONN_TRANSPORTS", "rdma")
	server := startProgram(t, "grpc", "-listen", net.JoinHostPort(testbed.IPv4, "0"))
	report := run(t, "grpc -connect "+strings.TrimPrefix(server.line(), "serving on "))
	assert.Contains(t, report, "transport: rdma\n")
	assert.Equal(t, 2, strings.Count(report, "all bytes correct"))
}
