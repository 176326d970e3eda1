package rdma

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// TLS ends with such a write, which takes from a reserve that is not in the ring.
func TestOverdrawnWriteLargerThanTheRingArrivesWhole(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		dialled, err := client.dial(t.Context())
		require.NoError(t, err)
		defer dialled.Reset()
		accepted := <-l.Streams()
		defer accepted.Reset()

		want, got := make([]byte, 16<<10), make([]byte, 16<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		dialled.(*trunk.Stream).Overdraw()
		_, err = dialled.Write(want)
		require.NoError(t, err)
		_, err = io.ReadFull(accepted, got)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got))
	})
}
