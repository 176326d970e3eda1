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
	// packets has acknowledgements too.
	packets int
}

func counters(t *testing.T) deviceCounters {
	var links []struct {
		Sends    int `json:"rdma_sends"`
		Receives int `json:"rdma_recvs"`
		Packets  int `json:"sent_pkts"`
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, "rdma -j statistic show link "+testbed.Device+"/1")), &links))
	require.Len(t, links, 1)
	return deviceCounters{links[0].Sends, links[0].Receives, links[0].Packets}
}

// rstream has one request each way, and its acknowledgement. Ours may add a tenth, which publish the window.
func TestKernelRoundTripIsOneRequestEachWay(t *testing.T) {
	needKernel(t)
	if !inOwnProcess(t) { // where no earlier trunk comes to its end
		return
	}
	const rounds = 500
	n := guestLab(t)
	l := n.listener(t)
	client, server := n.connect(t, l.Addr().String()), n.accept(t, l)
	before, message := counters(t), make([]byte, 64)
	for range rounds {
		require.NoError(t, passOn(client, server, message, func() {}))
		require.NoError(t, passOn(server, client, message, func() {}))
	}
	after := counters(t)
	require.InDelta(t, 2*rounds, after.receives-before.receives, rounds/5)
	require.InDelta(t, 4*rounds, after.packets-before.packets, 2*rounds/5)
}
