// The overlay adds this file to gRPC's suite, which looks for goroutines after each test.

package test_test

import "google.golang.org/grpc/internal/leakcheck"

// An RDMA device stays open for two minutes after its last use, with these goroutines. Those of
// listeners, trunks and connections are still leaks.
func init() {
	for _, creator := range []string{"internal/poller.startQueue", "cm.openChannel", "cm.(*channel).openFile", "verbs.routeEvents"} {
		leakcheck.RegisterIgnoreGoroutine("created by github.com/rdmaconn/rdmaconn/" + creator)
	}
}
