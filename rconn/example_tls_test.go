package rconn_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// tls.Dial and tls.Listen take only package net's sockets. Wrap the connection
// and the listener instead.
func Example_tls() {
	// Unlike tls.Dial, tls.Client needs ServerName set in its configuration.
	serverConfig, clientConfig, err := testcert.New("server.test")
	if err != nil {
		log.Fatal(err)
	}

	l, err := listener.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	go func() {
		if conn, err := tls.NewListener(l, serverConfig).Accept(); err == nil {
			fmt.Fprintln(conn, "hello over TLS")
			_ = conn.Close()
		}
	}()

	conn, err := rconn.DialContext(context.Background(), "tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	secure := tls.Client(conn, clientConfig)
	defer secure.Close()
	greeting, err := io.ReadAll(secure)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", greeting)
	// Output: hello over TLS
}
