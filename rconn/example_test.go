package rconn_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// startEcho serves one connection. It is on loopback, which has no RDMA, so that
// the examples print the same on every host.
func startEcho() (address string) {
	l, err := listener.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer l.Close()
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	return l.Addr().String()
}

func ExampleDial() {
	conn, err := rconn.Dial("tcp", startEcho())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	fmt.Fprintln(conn, "hello")
	var echo string
	if _, err := fmt.Fscanln(conn, &echo); err != nil {
		log.Fatal(err)
	}
	fmt.Println(echo, "over", rconn.TransportOf(conn))
	// Output: hello over tcp
}

// With RDMA as the only transport, a dial fails where it would have fallen back.
func ExampleDialer() {
	dialer := rconn.Dialer{
		Config:  rconn.Config{Transports: []rconn.Transport{rconn.RDMA}},
		Timeout: 5 * time.Second,
	}
	_, err := dialer.DialContext(context.Background(), "tcp", startEcho())
	fmt.Println("failed:", err != nil)
	// Output: failed: true
}

func ExampleHTTPTransport() {
	l, err := listener.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Handler: http.NotFoundHandler()}
	defer server.Close()
	go func() { _ = server.Serve(l) }()

	client := &http.Client{Transport: rconn.HTTPTransport()}
	response, err := client.Get("http://" + l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 404 Not Found
}

// A program that is about to exit waits for its last bytes. Only TCP has a kernel
// that goes on sending.
func ExampleDrain() {
	conn, err := rconn.Dial("tcp", startEcho())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(conn, "last words")
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = conn.Close() // Drain has the last word
	err = rconn.Drain(ctx, conn)
	fmt.Println(err)
	// Output: <nil>
}

func ExampleMetricsOf() {
	describe := func(conn net.Conn) {
		m := rconn.MetricsOf(conn)
		if m.Fallback != "" {
			fmt.Println("fell back to", m.Transport)
			return
		}
		fmt.Printf("%s: %d bytes sent with %d doorbells, stalled for %v\n", m.Device, m.BytesSent, m.Doorbells, m.CreditStall)
	}
	conn, err := rconn.Dial("tcp", startEcho())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	describe(conn)
	// Output: fell back to tcp
}

func ExampleProcessMetrics() {
	metrics := rconn.ProcessMetrics()
	for _, route := range metrics.Routes {
		fmt.Println(route.Transport, route.Device, route.Open, "open,", route.BytesSent, "bytes sent")
	}
	fmt.Println(metrics.PinnedBytes, "bytes pinned; fallbacks:", metrics.Fallbacks)
}
