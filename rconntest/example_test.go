package rconntest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A qlnxr host talks to an mlx4 host, until that loses its power.
func Example() {
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	server, err := fabric.AddHost(rconntest.MLX4, netip.MustParseAddr("192.0.2.1"))
	check(err)
	client, err := fabric.AddHost(rconntest.QLNXR, netip.MustParseAddr("192.0.2.2"))
	check(err)

	l, err := server.Listen("tcp", ":7")
	check(err)
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()

	conn, err := client.DialContext(context.Background(), "tcp", "192.0.2.1:7")
	check(err)
	defer conn.Close()
	_, err = conn.Write([]byte("hello"))
	check(err)
	echo := make([]byte, 5)
	_, err = io.ReadFull(conn, echo)
	check(err)
	fmt.Printf("%s over %s\n", echo, rconn.TransportOf(conn))

	server.Kill()
	_, err = conn.Write([]byte("anyone?"))
	check(err) // as on TCP, the write itself succeeds
	_, err = conn.Read(echo)
	fmt.Println("timed out:", errors.Is(err, syscall.ETIMEDOUT))
	// Output:
	// hello over rdma
	// timed out: true
}

// RDMA does not lead from RoCE to InfiniBand, so the dial falls back, until the firewall
// stops TCP too.
func ExampleNewFabricWithTCP() {
	fabric := rconntest.NewFabricWithTCP()
	defer fabric.Close()
	server, err := fabric.AddInfiniBandHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.1"))
	check(err)
	client, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.2"))
	check(err)
	l, err := server.Listen("tcp", ":80")
	check(err)
	defer l.Close()

	conn, err := client.DialContext(context.Background(), "tcp", "192.0.2.1:80")
	check(err)
	defer conn.Close()
	fmt.Println("over", rconn.TransportOf(conn))

	check(server.FilterTCP(80, rconntest.Reject))
	_, err = client.DialContext(context.Background(), "tcp", "192.0.2.1:80")
	fmt.Println("refused:", errors.Is(err, syscall.ECONNREFUSED))
	// Output:
	// over tcp
	// refused: true
}
