package listener_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Clients that know nothing of RDMA reach the same Accept.
func ExampleListen() {
	l, err := listener.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			fmt.Fprintln(conn, "you came over", rconn.TransportOf(conn))
		}
	}()

	conn, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	greeting, _ := io.ReadAll(conn)
	fmt.Printf("%s", greeting)
	// Output: you came over tcp
}

// QUIC is taken only if it is listed.
func ExampleConfig() {
	transports := []rconn.Transport{rconn.RDMA, rconn.QUIC, rconn.TCP}
	config := listener.Config{Transports: transports}
	l, err := config.Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{rconn.QUIC}}}
	conn, err := dialer.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Println(rconn.TransportOf(conn))
	// Output: quic
}

func ExampleListener_Reason() {
	l, err := listener.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	if reason := l.(*listener.Listener).Reason(); reason != nil {
		log.Printf("%v; %s", reason, reason.Cause.Advice())
		fmt.Println("serving without RDMA")
	}
	// Output: serving without RDMA
}
