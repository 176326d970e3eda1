// Redis pings a server with go-redis, over TLS on top of rdmaconn.
//
//	go run ./examples/redis -authority ca.pem redis.example.com:6380
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func main() {
	authority := flag.String("authority", "", "trust the certificates in this PEM `file`, and not the system's")
	name := flag.String("name", "", "the `name` in the server's certificate, if it is not the address's")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "give the server's address, as host:port")
		os.Exit(2)
	}
	config, err := tlsConfig(flag.Arg(0), *name, *authority)
	if err == nil {
		err = ping(flag.Arg(0), config)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func ping(address string, config *tls.Config) error {
	// With a Dialer, go-redis ignores Options.TLSConfig.
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := rconn.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		fmt.Println("transport:", rconn.TransportOf(secure))
		return secure, nil
	}
	client := redis.NewClient(&redis.Options{Addr: address, Dialer: dial})
	defer client.Close()

	answer, err := client.Ping(context.Background()).Result()
	if err == nil {
		fmt.Println(answer)
	}
	return err
}

func tlsConfig(address, name, authority string) (*tls.Config, error) {
	host, _, err := net.SplitHostPort(address)
	config := &tls.Config{ServerName: cmp.Or(name, host)}
	if err != nil || authority == "" {
		return config, err
	}
	certificates, err := os.ReadFile(authority)
	if err != nil {
		return nil, err
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", authority)
	}
	return config, nil
}
