package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
)

func startRedis(t *testing.T) *database {
	// Debian's redis-server adds only a service, and a link by that name to this program.
	d := newDatabase(t, needProgram(t, "/usr/bin/redis-check-rdb", "redis-tools"), syscall.SIGTERM)
	d.args = []string{"redis-server", "--bind", databaseHost, "--port", d.port(), "--save", ""}
	d.start()
	return d
}

func (n network) testRedis(t *testing.T, server *database) {
	t.Run("the pool is reused", func(t *testing.T) { n.redisPoolIsReused(t, server) })
	t.Run("pipelines and subscriptions", func(t *testing.T) { n.redisStreams(t, server) })
	t.Run("a command is cancelled", func(t *testing.T) { n.redisCancel(t, server) })
	t.Run("a restart", func(t *testing.T) { n.redisRestart(t, server) })
}

const noRetries = -1

func (n network) newRedisClient(t *testing.T, proxy *databaseProxy) *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr: proxy.address, Dialer: n.dial, PoolSize: poolSize, MaxRetries: noRetries, ContextTimeoutEnabled: true,
		DialTimeout: patience, ReadTimeout: patience, PoolTimeout: patience,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

func (n network) redisPoolIsReused(t *testing.T, server *database) {
	proxy := startDatabaseProxy(t, n.listener(t), server)
	client, ctx := n.newRedisClient(t, proxy), bounded(t)
	overPool(t, 60, func(i int) error {
		key, value := fmt.Sprint("key ", i), noise(i*i*i)
		err := client.Set(ctx, key, value, 0).Err()
		got, failure := client.Get(ctx, key).Bytes()
		assert.True(t, bytes.Equal(value, got), "%s came back changed", key)
		return errors.Join(err, failure)
	})
	assert.LessOrEqual(t, proxy.connections(), poolSize)
}

func (n network) redisStreams(t *testing.T, server *database) {
	const messages = 200
	client, ctx := n.newRedisClient(t, startDatabaseProxy(t, n.listener(t), server)), bounded(t)
	subscription := client.Subscribe(ctx, "news")
	defer subscription.Close()
	_, err := subscription.Receive(ctx) // the confirmation
	require.NoError(t, err)

	_, err = client.Pipelined(ctx, func(pipeline redis.Pipeliner) error {
		for i := range messages {
			pipeline.Publish(ctx, "news", noise(i))
		}
		return nil
	})
	require.NoError(t, err)
	for i := range messages {
		message, err := subscription.ReceiveMessage(ctx)
		require.NoError(t, err)
		require.Equal(t, string(noise(i)), message.Payload)
	}
}

func (n network) redisCancel(t *testing.T, server *database) {
	client, ctx := n.newRedisClient(t, startDatabaseProxy(t, n.listener(t), server)), bounded(t)
	require.NoError(t, client.Ping(ctx).Err())
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	err := client.BLPop(brief, 0, "an empty list").Err()
	require.True(t, os.IsTimeout(err), err)

	eventually(t, func() error { // the client hangs up, and Redis hears of it
		info, err := client.Info(ctx, "clients").Result()
		require.NoError(t, err)
		if !strings.Contains(info, "blocked_clients:0") {
			return errors.New(info)
		}
		return nil
	})
}

// fillRedisPool leaves the pool full of idle connections.
func fillRedisPool(t *testing.T, client *redis.Client) {
	for range poolSize {
		held := client.Conn()
		defer held.Close()
		require.NoError(t, held.Ping(bounded(t)).Err())
	}
}

// Before it uses an idle connection, go-redis peeks for EOF.
func (n network) redisRestart(t *testing.T, server *database) {
	proxy := startDatabaseProxy(t, n.listener(t), server)
	client := n.newRedisClient(t, proxy)
	fillRedisPool(t, client)
	server.restartUnder(t, proxy)
	require.NoError(t, client.Ping(bounded(t)).Err())
}

func TestRedisExample(t *testing.T) {
	server := startRedis(t)
	config, _, err := testcert.New("redis.test")
	require.NoError(t, err)
	authority := filepath.Join(t.TempDir(), "authority.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: config.Certificates[0].Leaf.Raw}), 0o600))
	proxy := startDatabaseProxy(t, tls.NewListener(quicOn("127.0.0.1").listener(t), config), server)

	t.Setenv("RCONN_TRANSPORTS", "quic")
	t.Setenv("CGO_ENABLED", "0")
	example := start(t, []string{"CGO_ENABLED=0"}, "go", "run", "../examples/redis", "-authority", authority, "-name", "redis.test", proxy.address)
	assert.Equal(t, "transport: quic\nPONG\n", example.finish())
}
