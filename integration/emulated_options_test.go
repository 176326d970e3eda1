package integration

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var impatient = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}

func TestEmulatedKeepAliveOfOneConnectionSparesTheOthers(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		client, _ := r.open()
		other, othersPeer := r.open()
		require.NoError(t, optionsOf(r.t, client).SetKeepAliveConfig(impatient))
		var failedAt time.Time
		failure := inBackground(func() error {
			defer func() { failedAt = time.Now() }()
			return readError(client)
		})

		time.Sleep(time.Minute)
		r.link().CutRDMA()
		time.Sleep(time.Minute)
		r.link().Restore()
		time.Sleep(time.Minute)
		cutAt := time.Now()
		r.link().Cut()
		time.Sleep(30 * time.Second)
		r.link().Restore()

		burst(r.t, other, othersPeer, 1000)
		_ = requireOpError(r.t, failure(), "read", syscall.ETIMEDOUT)
		require.WithinRange(r.t, failedAt, cutAt.Add(3*time.Second), cutAt.Add(8*time.Second))
	})
}

func TestEmulatedKeepAliveOfOneConnectionBearsAStoppedPeer(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		client, server := r.open()
		require.NoError(t, optionsOf(r.t, client).SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 1}))
		resume := kernelOf(r.server).Stop()
		time.Sleep(10 * time.Minute)
		resume()
		burst(r.t, client, server, 1000)
	})
}

func TestEmulatedLingerBoundsClose(t *testing.T) {
	for _, seconds := range []int{1, 20} {
		onFailoverRig(t, func(r *failoverRig) {
			client, server := r.open()
			require.NoError(t, optionsOf(r.t, client).SetLinger(seconds))
			r.link().Cut()
			write(r.t, client, noise(1000))
			begun := time.Now()
			_ = requireOpError(r.t, client.Close(), "close", syscall.ETIMEDOUT)
			require.Equal(r.t, time.Duration(seconds)*time.Second, time.Since(begun))
			r.link().Restore()
			requireRead(r.t, server, noise(1000))
			requireEOF(r.t, server)
		})
	}
}
