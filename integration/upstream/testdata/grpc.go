// The overlay adds this file to gRPC's suite, which looks for goroutines after each test.

package test_test

import (
	"google.golang.org/grpc/internal/leakcheck"

	"github.com/rdmaconn/rdmaconn/integration/upstream/redirect"
)

func init() {
	for _, creator := range redirect.DeviceGoroutines {
		leakcheck.RegisterIgnoreGoroutine(creator)
	}
}
