package rdma

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
)

func TestEventsThatHarmNothingEndNoStream(t *testing.T) {
	for name, event := range map[string]func(*machine){
		"an unanswered ARP look-up": (*machine).MissNeighbours,
		"a bond's failover":         (*machine).FailOver,
		"a refused migration":       (*machine).RefuseMigrations,
	} {
		t.Run(name, func(t *testing.T) {
			onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
				l := mustListen(t, server)
				defer l.Close()
				dialled, err := client.dial(t.Context())
				require.NoError(t, err)
				defer dialled.Reset()
				accepted := <-l.Streams()
				defer accepted.Reset()

				event(client)
				event(server)
				synctest.Wait()
				assert.Nil(t, l.Down())
				time.Sleep(time.Minute)
				_, err = dialled.Write([]byte{1})
				require.NoError(t, err)
				_, err = accepted.Read(make([]byte, 1))
				require.NoError(t, err)
			})
		})
	}
}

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
