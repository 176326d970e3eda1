package rdma

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Each command that is in the kernel has a thread, and Go ends a process that has 10,000.
func TestAStuckDeviceHoldsFewThreads(t *testing.T) {
	for _, end := range []string{"dialler", "listener"} {
		t.Run(end, func(t *testing.T) {
			onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
				l := mustListen(t, server)
				defer l.Close()
				connect(t, client, l)()

				var held atomic.Int32
				released := make(chan struct{})
				map[string]*machine{"dialler": client, "listener": server}[end].Intercept(func(cmd uverbs.Command) error {
					if cmd == uverbs.CmdAllocPD {
						held.Add(1)
						<-released
					}
					return nil
				})
				for range 3 * maxBacklog {
					// Never at the instant of a listener's tick. Go 1.26 gives a bubble's timers one
					// context in the race detector, and crashes if two threads run them at once.
					ctx, cancel := context.WithTimeout(t.Context(), time.Second-time.Microsecond)
					_, err := client.dial(ctx)
					cancel()
					assert.Error(t, err) //nolint:testifylint // it must be released whatever happens
				}
				assert.LessOrEqual(t, int(held.Load()), maxBacklog+1, "one more is the listener's health check")

				close(released)
				time.Sleep(time.Minute)
				connect(t, client, l)()
			})
		})
	}
}
