package transport

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResolve(t *testing.T) {
	for _, c := range []struct{ network, address, want, complaint string }{
		{"tcp", "192.0.2.1:80", "[192.0.2.1:80]", ""},
		{"tcp", "192.0.2.1:https", "[192.0.2.1:443]", ""},
		{"tcp4", "[::ffff:192.0.2.1]:1", "[192.0.2.1:1]", ""},
		{"tcp6", "[fe80::1%eth7]:1", "[[fe80::1%eth7]:1]", ""},
		{"tcp", ":7", "[[::]:7]", ""},
		{"tcp4", "", "[0.0.0.0:0]", ""},
		{"tcp6", "192.0.2.1:80", "", "no suitable address"},
		{"tcp", "192.0.2.1", "", "missing port"},
		{"tcp", "192.0.2.1:65536", "", "invalid port"},
	} {
		found, err := Resolve(t.Context(), nil, c.network, c.address)
		if c.complaint != "" {
			require.ErrorContains(t, err, c.complaint)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.want, fmt.Sprint(found))
	}
}
