package verbs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// Two queue pairs of one device are connected to each other. One writes to the
// other's memory, and then adds to a counter there. The adapter is emulated, so
// that this runs anywhere; verbs.Host{} has the machine's own devices.
func Example() {
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	host := must(fabric.AddHost(rconntest.MLX4, netip.MustParseAddr("192.0.2.1"))).Verbs()

	device := must(host.Open(must(host.Devices())[0].Name))
	defer device.Close()
	check(device.SelfTest(context.Background()))

	pd := must(device.AllocPD())
	defer pd.Close()
	local := must(pd.Alloc(4096, verbs.LocalWrite))
	defer local.Close()
	remote := must(pd.Alloc(4096, verbs.RemoteWrite|verbs.RemoteAtomic))
	defer remote.Close()
	cq := must(device.CreateCQ(16))
	defer cq.Close()

	config := verbs.QPConfig{
		SendCQ: cq, RecvCQ: cq,
		Capacity: verbs.Capacity{SendDepth: 4, RecvDepth: 4, SendSegments: 1, RecvSegments: 1, Inline: 64},
	}
	client, server := must(pd.CreateQP(config)), must(pd.CreateQP(config))
	defer client.Close()
	defer server.Close()

	// Between hosts, the ends trade their GIDs, QP numbers and Remotes first.
	address := must(device.GIDs(1))[0]
	path := verbs.Path{Port: 1, Global: true, DestGID: address.GID, SourceGIDIndex: address.Index, HopLimit: 64}
	for qp, peer := range map[*verbs.QP]*verbs.QP{client: server, server: client} {
		check(qp.Init(verbs.InitAttr{Port: 1, Access: verbs.RemoteWrite | verbs.RemoteAtomic}))
		check(qp.ReadyToReceive(verbs.RecvAttr{Path: path, MTU: verbs.MTU1024, PeerQP: peer.Number(), RNRTimer: 12, Reads: 1}))
		check(qp.ReadyToSend(verbs.SendAttr{AckTimeout: 14, Retries: 6, RNRRetries: 7, Reads: 1}))
	}

	binary.NativeEndian.PutUint64(remote.Bytes(), 40)
	must(client.PostSend([]verbs.SendRequest{
		{Op: verbs.OpWrite, Inline: []byte("hello"), Remote: remote.Remote(8)},
		{ID: 7, Op: verbs.OpFetchAdd, Flags: verbs.Signaled, Add: 2, Remote: remote.Remote(0), Segments: []verbs.Segment{local.Segment(0, 8)}},
	}))

	// Polling after Arm catches a completion that came just before it.
	completions := make([]verbs.Completion, 1)
	for check(cq.Arm()); must(cq.Poll(completions)) == 0; check(cq.Arm()) {
		check(cq.Wait(context.Background()))
	}
	fmt.Printf("request %d: %v\n", completions[0].ID, completions[0].Status)
	fmt.Printf("written: %s\n", remote.Bytes()[8:13])
	fmt.Printf("counter: was %d, is %d\n", binary.NativeEndian.Uint64(local.Bytes()), binary.NativeEndian.Uint64(remote.Bytes()))
	// Output:
	// request 7: success
	// written: hello
	// counter: was 40, is 42
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[Result any](result Result, err error) Result {
	check(err)
	return result
}
