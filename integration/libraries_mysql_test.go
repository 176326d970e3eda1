//go:build unix

package integration

import (
	"context"
	"database/sql"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
)

// serveMySQL answers OK to everything: a login, and so many statements.
func serveMySQL(conn net.Conn, statements int) error {
	send := func(sequence byte, body string) error {
		_, err := conn.Write(append([]byte{byte(len(body)), 0, 0, sequence}, body...))
		return err
	}
	const protocol41, secureLogin = "\x01\x82", "\x08\x00"
	err := send(0, "\x0a8.0\x00\x01\x00\x00\x0012345678\x00"+protocol41+"\x21\x02\x00"+secureLogin+"\x15"+
		strings.Repeat("\x00", 10)+"123456789012\x00mysql_native_password\x00")
	for header := make([]byte, 4); err == nil && statements >= 0; statements-- {
		if _, err = io.ReadFull(conn, header); err == nil {
			_, err = io.ReadFull(conn, make([]byte, int(header[0])|int(header[1])<<8))
		}
		if err == nil {
			err = send(header[3]+1, "\x00\x00\x00\x02\x00\x00\x00")
		}
	}
	return err
}

func (n network) mysqlPoolLosesNoStatement(t *testing.T) {
	l := n.listener(t)
	config := mysql.NewConfig()
	config.Net, config.Addr, config.Logger = "tcp", l.Addr().String(), &mysql.NopLogger{}
	var latest net.Conn
	config.DialFunc = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		latest, err = n.dial(ctx, network, address)
		return latest, err
	}
	connector, err := mysql.NewConnector(config)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	defer db.Close()

	const statements = 2 // on each connection, so a sound one must be kept
	for range 5 {
		executing := inBackground(func() (err error) {
			for i := 0; i < statements && err == nil; i++ {
				_, err = db.ExecContext(t.Context(), "DO 1")
			}
			return err
		})
		server := n.accept(t, l)
		require.NoError(t, serveMySQL(server, statements))
		require.NoError(t, executing())
		require.NoError(t, server.Close())
		awaitPeek(t, rawOf(t, latest), "", io.EOF) // no pool can know of a close that is still on its way
	}
}
