// The overlay adds this file to net/http's suite, which looks for goroutines at its end.

package http_test

import (
	"slices"
	"strings"

	"github.com/rdmaconn/rdmaconn/integration/upstream/redirect"
)

func isOfDevice(stack string) bool {
	return slices.ContainsFunc(redirect.DeviceGoroutines, func(creator string) bool { return strings.Contains(stack, creator) })
}
