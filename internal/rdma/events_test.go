package rdma

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
)

func TestStaleRejectionHasItsReason(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		server.RejectAsStale(100)
		_, err := client.dial(t.Context())
		var rejected *cm.RejectedError
		require.ErrorAs(t, err, &rejected)
		require.Equal(t, cm.StaleConnection, rejected.Reason)
		server.RejectAsStale(0)
		connect(t, client, l)()
	})
}
