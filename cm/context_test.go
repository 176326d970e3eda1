package cm_test

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// slow makes one kind of command take a minute, until the test ends.
func (m *machine) slow(t *testing.T, slow uverbs.CMCommand) {
	m.InterceptCM(func(cmd uverbs.CMCommand) error {
		if cmd == slow {
			select {
			case <-time.After(time.Minute):
			case <-t.Context().Done():
			}
		}
		return nil
	})
}

// withinASecond returns the error of a call that has that long, and how long it took.
func withinASecond(t *testing.T, call func(context.Context) error) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	start := time.Now()
	err := call(ctx)
	return time.Since(start), err
}

func TestFailedResolveDoesNotWaitForItsID(t *testing.T) {
	onFabric(t, func(t *testing.T, client, _ *machine) {
		nobody, ownPort := netip.MustParseAddrPort("192.0.2.9:1"), netip.MustParseAddrPort("192.0.2.1:7000")
		resolveFrom := func(local netip.AddrPort) time.Duration {
			took, err := withinASecond(t, func(ctx context.Context) error {
				_, err := client.Resolve(ctx, local, nobody, cm.PathOptions{})
				return err
			})
			require.ErrorIs(t, err, cm.ErrNoRoute)
			return took
		}
		for range 10 {
			resolveFrom(ownPort) // which is free again each time
		}
		client.slow(t, uverbs.CMDestroyID)
		assert.Zero(t, resolveFrom(netip.AddrPort{}))
		assert.Equal(t, time.Second, resolveFrom(ownPort))
		time.Sleep(time.Hour)
		assert.Zero(t, client.Usage().Objects)
	})
}

func TestNoCallWaitsBehindAnothersCommand(t *testing.T) {
	onFabric(t, func(t *testing.T, client, server *machine) {
		l := server.listen(t)
		client.request(t)
		incoming, err := l.Next(t.Context())
		require.NoError(t, err)
		attach(t, &incoming.Conn)
		outgoing, err := server.Resolve(t.Context(), netip.AddrPort{}, serverAddress, cm.PathOptions{})
		require.NoError(t, err)
		attach(t, &outgoing.Conn)
		waiting := client.request(t)
		synctest.Wait()

		server.slow(t, uverbs.CMDisconnect)
		go incoming.Disconnect() //nolint:errcheck // it is only there to be slow
		synctest.Wait()
		for name, call := range map[string]func(context.Context) error{
			"Resolve": func(ctx context.Context) error {
				_, err := server.Resolve(ctx, netip.AddrPort{}, serverAddress, cm.PathOptions{})
				return err
			},
			"Connect": func(ctx context.Context) error { _, err := outgoing.Connect(ctx, nil); return err },
			"Next":    func(ctx context.Context) error { _, err := l.Next(ctx); return err },
			"Accept":  func(ctx context.Context) error { return incoming.Accept(ctx, nil) },
		} {
			took, err := withinASecond(t, call)
			require.ErrorIs(t, err, context.DeadlineExceeded, name)
			assert.Equal(t, time.Second, took, name)
		}
		kept, err := l.Next(t.Context())
		require.NoError(t, err)
		assert.Equal(t, waiting.LocalAddr(), kept.RemoteAddr())
	})
}
