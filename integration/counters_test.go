package integration

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// deviceCounters are the kernel's own. Sends leaves RDMA writes out; receives
// counts those that have immediate data.
type deviceCounters struct {
	sends, receives int
}

func counters(t *testing.T) deviceCounters {
	var links []struct {
		Sends    int `json:"rdma_sends"`
		Receives int `json:"rdma_recvs"`
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, "rdma -j statistic show link "+testbed.Device+"/1")), &links))
	require.Len(t, links, 1)
	return deviceCounters{links[0].Sends, links[0].Receives}
}
