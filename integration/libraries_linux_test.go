package integration

import (
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconntest"
)

func TestRedis(t *testing.T) {
	server := startRedis(t)
	onHostNetworks(t, func(n network, t *testing.T) { n.testRedis(t, server) })
}

func TestPostgreSQL(t *testing.T) {
	server := startPostgreSQL(t)
	onHostNetworks(t, func(n network, t *testing.T) { n.testPostgreSQL(t, server) })
}

func TestKernelDatabases(t *testing.T) {
	needKernel(t)
	t.Run("Redis", func(t *testing.T) { softRoCE.testRedis(t, startRedis(t)) })
	if fullRun { // making a cluster is slow in an emulated guest
		t.Run("PostgreSQL", func(t *testing.T) { softRoCE.testPostgreSQL(t, startPostgreSQL(t)) })
	}
}

func onHostNetworks(t *testing.T, test func(network, *testing.T)) {
	t.Run("package net", func(t *testing.T) { test(packageNet, t) })
	t.Run("QUIC", func(t *testing.T) { test(quicOn("127.0.0.1"), t) })
	t.Run("emulated", func(t *testing.T) { test(newTwoHosts(t, rconntest.MLX4, rconntest.QLNXR).network, t) })
}

// needProgram returns a file that matches the pattern, or leaves the test out.
func needProgram(t *testing.T, pattern, debianPackage string) string {
	matches, err := filepath.Glob(pattern)
	require.NoError(t, err)
	if len(matches) == 0 {
		leaveOut(t, t.Name()+" needs Debian's "+debianPackage)
	}
	return matches[len(matches)-1]
}

// poolSize is how many connections a client's pool may have.
const poolSize = 3

// overPool does the work so many times, from more goroutines than the pool has connections.
func overPool(t *testing.T, times int, work func(i int) error) {
	const workers = 2 * poolSize
	var working sync.WaitGroup
	for first := range workers {
		working.Go(func() {
			for i := first; i < times; i += workers {
				assert.NoError(t, work(i))
			}
		})
	}
	working.Wait()
}
