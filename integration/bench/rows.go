//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// A row is one piece of work, and those who do it. The library is the first of
// them, and the target is for its speed beside the second.
type row struct {
	name       string
	work       workload
	contenders []contender
	target     float64
	runTime    time.Duration
}

// A workload is a kind of operation, to be repeated.
type workload struct {
	Kind kind
	Size int
	// Parallel counts connections, or for gRPC the calls on its one connection.
	Parallel int
	// Idle connections stand by, with a Read waiting at each end.
	Idle int
}

type kind string

const (
	roundTrip kind = "rtt"    // a write each way
	streaming kind = "stream" // one write of many, with one read of its size
	opening   kind = "open"   // a dial, a byte each way, and a close
	httpCall  kind = "http"
	grpcCall  kind = "grpc"
)

const (
	small = 64
	large = 1 << 20
)

const guestSuite = "roce"

// A suite is where rows run.
type suite struct {
	name    string
	ours    carrier
	runTime time.Duration
	rivals  func(workload) []contender
	targets map[string]float64
}

func nativeRows() []row {
	const loopback = "127.0.0.1"
	return suite{
		name: "shm", ours: carrier{Library: "shm", Host: loopback}, runTime: 150 * time.Millisecond,
		rivals: func(workload) []contender {
			return []contender{inGo("TCP", carrier{Network: "tcp", Host: loopback}), inGo("Unix socket", carrier{Network: "unix"})}
		},
		targets: map[string]float64{
			"rtt/64B": 10, "stream/64B": 20, "stream/1MiB": 2, "http/1": 1.3, "http/64": 1.3, "grpc/1": 1.3, "grpc/64": 1.3,
		},
	}.rows()
}

func guestRows() []row {
	return suite{
		name: guestSuite, ours: carrier{Library: "rdma", Host: testbed.IPv4}, runTime: 400 * time.Millisecond,
		rivals: func(w workload) []contender {
			tcp := inGo("TCP", carrier{Network: "tcp", Host: testbed.IPv4})
			switch {
			case w.Kind == opening:
				return []contender{{"C rsockets", startOpener}, tcp}
			case w.Kind == httpCall || w.Kind == grpcCall || w.Parallel > 1:
				return []contender{tcp}
			case w.Size == small || w.Size == large:
				return []contender{{"rstream", startRstream}, tcp, {"perftest", startPerftest}}
			}
			return []contender{{"rstream", startRstream}, tcp}
		},
		targets: map[string]float64{"rtt/64B": 1, "stream/64B": 3, "stream/1MiB": 1.1, "open": 1},
	}.rows()
}

func (s suite) rows() (rows []row) {
	add := func(name string, w workload, contenders ...contender) {
		if len(contenders) == 0 {
			contenders = append([]contender{inGo("rdmaconn", s.ours)}, s.rivals(w)...)
		}
		rows = append(rows, row{s.name + "/" + name, w, contenders, s.targets[name], s.runTime})
	}
	for _, k := range []kind{roundTrip, streaming} {
		for _, size := range []int{1, small, 4 << 10, 64 << 10, large, 4 << 20} {
			add(fmt.Sprintf("%s/%s", k, sizeName(size)), workload{Kind: k, Size: size, Parallel: 1})
		}
	}
	for _, connections := range []int{16, 1000} {
		for _, w := range []workload{{Kind: roundTrip, Size: small}, {Kind: streaming, Size: 16 << 10}} {
			w.Parallel = connections
			add(fmt.Sprintf("conns%d/%s%s", connections, w.Kind, sizeName(w.Size)), w)
		}
	}
	for _, k := range []kind{httpCall, grpcCall} {
		for _, parallel := range []int{1, 64} {
			add(fmt.Sprintf("%s/%d", k, parallel), workload{Kind: k, Size: small, Parallel: parallel})
		}
	}
	// The first opens a stream on a trunk that is there, and the second makes a trunk each time.
	open, dedicated := workload{Kind: opening, Size: 1, Parallel: 1}, s.ours
	dedicated.Dedicated = true
	add("open", open)
	add("open/dedicated", open, append([]contender{inGo("rdmaconn", dedicated)}, s.rivals(open)...)...)
	add("idle", workload{Kind: roundTrip, Size: small, Parallel: 1},
		besideIdle(s.ours, 2000), besideIdle(s.ours, 200), besideIdle(s.ours, 0))
	return rows
}

func sizeName(size int) string { return strings.ReplaceAll(units.BytesSize(float64(size)), " ", "") }
