package fallback_test

import (
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// This server has only TCP, and the client would rather share memory.
func ExampleReasonOf() {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{rconn.SHM, rconn.TCP}}}
	conn, err := dialer.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	if reason := fallback.ReasonOf(conn); reason != nil {
		fmt.Println(rconn.TransportOf(conn), "because of", reason.Cause)
	}
	// Output: tcp because of no-shm
}

// Where no fallback is allowed, the reason is the dial's error.
func ExampleReason() {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{rconn.RDMA}}}
	_, err = dialer.Dial("tcp", l.Addr().String())
	if reason, ok := errors.AsType[*fallback.Reason](err); ok {
		log.Printf("%v; %s", reason, reason.Cause.Advice())
		fmt.Println("no RDMA")
	}
	// Output: no RDMA
}

func ExampleCounts() {
	for cause, count := range fallback.Counts() {
		fmt.Printf("%d connections fell back with %s; %s\n", count, cause, cause.Advice())
	}
}
