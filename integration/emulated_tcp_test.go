package integration

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// hostsWithTCP both have the configuration, and their connections are to be on the transport.
func hostsWithTCP(t *testing.T, config rconn.Config, transport rconn.Transport) twoHosts {
	b := twoHostsOn(t, rconntest.NewFabricWithTCP(), rconntest.MLX5, rconntest.MLX5)
	b.client.SetConfig(config)
	b.server.SetConfig(config)
	b.transport, b.protected, b.emulatedTCP = transport, config.TLS != nil, true
	b.cut = nil // TCP takes minutes to give up, which the emulator's own tests have a fake clock for
	return b
}

func TestConformanceWithEmulatedTCP(t *testing.T) {
	t.Run("default", func(t *testing.T) { hostsWithTCP(t, rconn.Config{}, rconn.RDMA).conform(t) })
	t.Run("dedicated", func(t *testing.T) { hostsWithTCP(t, rconn.Config{Dedicated: true}, rconn.RDMA).conform(t) })
	t.Run("TCP", func(t *testing.T) { hostsWithTCP(t, only(rconn.TCP), rconn.TCP).conform(t) })
	t.Run("fallback under TLS", func(t *testing.T) {
		config := rconn.Config{TLS: mutualTLS(t)}
		b := hostsWithTCP(t, config, rconn.TCP)
		config.Transports = []rconn.Transport{rconn.TCP}
		b.server.SetConfig(config)
		b.conform(t)
	})
}
