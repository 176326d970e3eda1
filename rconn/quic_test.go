package rconn_test

import (
	"net"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestQUICIsAConn(t *testing.T) {
	config := rconn.Config{Transports: []rconn.Transport{rconn.QUIC}}
	nettest.TestConn(t, func() (client, server net.Conn, stop func(), err error) {
		l, err := (*listener.Config)(&config).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, nil, err
		}
		defer l.Close()
		if client, err = (&rconn.Dialer{Config: config}).Dial("tcp", l.Addr().String()); err == nil {
			server, err = l.Accept()
		}
		return client, server, func() { _, _ = client.Close(), server.Close() }, err
	})
}
