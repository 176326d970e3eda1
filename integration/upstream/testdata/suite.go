// The overlay adds this file to each suite. It is in the external test package, because
// the library imports net/http.

package SUITE_test

import (
	"net"

	"github.com/rdmaconn/rdmaconn/integration/upstream/redirect"
)

func init() {
	if redirect.Wanted() {
		net.RedirectDial, net.RedirectListen = redirect.Dial, redirect.Listen
	}
}
