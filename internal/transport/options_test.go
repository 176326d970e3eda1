package transport_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func TestRsocketsAsPeopleTypeIt(t *testing.T) {
	for setting, want := range map[string]bool{"1": true, " Yes\r": true, `"true",`: true, "'on';": true, "": false, `""`: false, "OFF,": false} {
		t.Setenv(transport.RsocketsVariable, setting)
		got, err := transport.RsocketsInEnvironment()
		require.NoError(t, err)
		assert.Equal(t, want, got, setting)
	}
	t.Setenv(transport.RsocketsVariable, "1,0")
	_, err := transport.RsocketsInEnvironment()
	assert.EqualError(t, err, `RCONN_RSOCKETS is "1,0"; it must be 1 or 0`)
}
