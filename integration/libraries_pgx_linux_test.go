package integration

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

func startPostgreSQL(t *testing.T) *database {
	const fastShutdown = syscall.SIGINT
	d := newDatabase(t, needProgram(t, "/usr/lib/postgresql/*/bin/postgres", "postgresql-15"), fastShutdown)
	if _, err := os.Stat("/etc/passwd"); err != nil && os.Getenv(testbed.Env) != "" { // initdb wants its user's name
		require.NoError(t, os.WriteFile("/etc/passwd", []byte("nobody:x:65534:65534::/:/bin/false\n"), 0o644))
	}

	initdb := filepath.Join(filepath.Dir(d.program), "initdb")
	cmd := d.command(initdb, initdb, "--pgdata=data", "--username=test", "--auth=password", "--pwfile=password", "--no-sync")
	require.NoError(t, os.WriteFile(filepath.Join(d.dir, "password"), []byte(postgresPassword), 0o644))
	var said strings.Builder
	cmd.Stdout, cmd.Stderr = &said, &said
	ended, err := launch(cmd)
	require.NoError(t, err)
	// It waits for nobody, but in an emulated guest it computes for over a minute.
	defer time.AfterFunc(4*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	require.NoError(t, <-ended, &said)

	d.args = []string{d.program, "-D", "data", "-h", databaseHost, "-p", d.port(), "-k", "", "-c", "fsync=off", "-c", "jit=off"}
	d.start()
	return d
}

// postgresPassword keeps the machine's other users from running programs as ours.
var postgresPassword = rand.Text()

func (n network) testPostgreSQL(t *testing.T, server *database) {
	t.Run("the pool is reused", func(t *testing.T) { n.pgxPoolIsReused(t, server) })
	t.Run("COPY", func(t *testing.T) { n.pgxCopy(t, server) })
	t.Run("a query is cancelled", func(t *testing.T) { n.pgxCancel(t, server) })
	t.Run("a restart", func(t *testing.T) { n.pgxRestart(t, server) })
}

func (n network) newPgxPool(t *testing.T, proxy *databaseProxy) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig("postgres://test:" + postgresPassword + "@" + proxy.address + "/postgres?sslmode=disable")
	require.NoError(t, err)
	config.ConnConfig.DialFunc, config.MaxConns = n.dial, poolSize
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func acquire(t *testing.T, pool *pgxpool.Pool) *pgxpool.Conn {
	conn, err := pool.Acquire(bounded(t))
	require.NoError(t, err)
	t.Cleanup(conn.Release)
	return conn
}

func (n network) pgxPoolIsReused(t *testing.T, server *database) {
	proxy := startDatabaseProxy(t, n.listener(t), server)
	pool, ctx := n.newPgxPool(t, proxy), bounded(t)
	overPool(t, 60, func(i int) error {
		var got []byte
		err := pool.QueryRow(ctx, "select $1::bytea", noise(i*i*i)).Scan(&got)
		assert.True(t, bytes.Equal(noise(i*i*i), got), "%d bytes came back changed", i*i*i)
		return err
	})
	assert.LessOrEqual(t, proxy.connections(), poolSize)
}

func (n network) pgxCopy(t *testing.T, server *database) {
	const count = 1500
	conn, ctx := acquire(t, n.newPgxPool(t, startDatabaseProxy(t, n.listener(t), server))), bounded(t)
	_, err := conn.Exec(ctx, "create temporary table blobs (size int, content bytea)")
	require.NoError(t, err)
	_, err = conn.CopyFrom(ctx, pgx.Identifier{"blobs"}, []string{"size", "content"},
		pgx.CopyFromSlice(count, func(i int) ([]any, error) { return []any{i, noise(i)}, nil }))
	require.NoError(t, err)

	rows, _ := conn.Query(ctx, "select content from blobs order by size") // the rows hold the error too
	contents, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	require.NoError(t, err)
	require.Len(t, contents, count)
	for i, content := range contents {
		require.True(t, bytes.Equal(noise(i), content), "row %d came back changed", i)
	}
}

func (n network) pgxCancel(t *testing.T, server *database) {
	pool := n.newPgxPool(t, startDatabaseProxy(t, n.listener(t), server))
	conn := acquire(t, pool)
	backend := conn.Conn().PgConn().PID()
	awaitSleeping := func(want bool) {
		eventually(t, func() error {
			const query = "select exists (select from pg_stat_activity where pid = $1 and wait_event = 'PgSleep')"
			var sleeping bool
			require.NoError(t, pool.QueryRow(bounded(t), query, backend).Scan(&sleeping))
			if sleeping != want {
				return errors.New("the query has not started, or not stopped")
			}
			return nil
		})
	}
	sleep := func(ctx context.Context) (wait func() error) {
		defer awaitSleeping(true)
		return inBackground(func() error { _, err := conn.Exec(ctx, "select pg_sleep(3600)"); return err })
	}

	// The request goes over a second connection, to the first one's RemoteAddr.
	sleeping := sleep(t.Context())
	require.NoError(t, conn.Conn().PgConn().CancelRequest(bounded(t)))
	var failure *pgconn.PgError
	require.ErrorAs(t, sleeping(), &failure)
	const queryCanceled = "57014"
	assert.Equal(t, queryCanceled, failure.Code)
	require.NoError(t, conn.Ping(bounded(t)))

	// A context ends the Read with a deadline, and the request follows by itself.
	ctx, cancel := context.WithCancel(t.Context())
	sleeping = sleep(ctx)
	cancel()
	require.ErrorIs(t, sleeping(), context.Canceled)
	awaitSleeping(false)
}

func (n network) pgxRestart(t *testing.T, server *database) {
	proxy := startDatabaseProxy(t, n.listener(t), server)
	pool := n.newPgxPool(t, proxy)
	held := acquire(t, pool)
	for _, conn := range []*pgxpool.Conn{acquire(t, pool), acquire(t, pool)} {
		conn.Release()
	}
	// The pool pings a connection that has been idle for a second.
	pinged := time.After(1100 * time.Millisecond)
	server.restartUnder(t, proxy)
	<-pinged

	require.Error(t, held.Ping(bounded(t)))
	held.Release()
	ctx := bounded(t)
	overPool(t, 12, func(int) error { _, err := pool.Exec(ctx, "select 1"); return err })
}
