//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A row is one piece of work, and those who do it. The library is the first of them.
type row struct {
	name       string
	work       workload
	contenders []contender
	// targets are by the name of the rival.
	targets map[string]target
	runTime time.Duration
}

// A workload is a kind of operation, to be repeated.
type workload struct {
	Kind kind
	Size int
	// Parallel counts connections, or for gRPC the calls on its one connection.
	Parallel int
	// Idle connections stand by, with a Read waiting at each end.
	Idle int
	// Cold has each end go through more memory than the processor caches.
	Cold bool
	// Busy adds a goroutine that computes to each process, and Bulk a connection that streams.
	Busy, Bulk bool
	// Quota gives each process a quarter of a core.
	Quota bool
	// Pace, unless it is 0, is the time from one operation to the next.
	Pace time.Duration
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
	small  = 64
	medium = 16 << 10
	large  = 1 << 20
)

// The names of the rivals that have targets.
const (
	byTCP       = "TCP"
	byRstream   = "rstream"
	byYamux     = "yamux on an rsocket"
	bySMC       = "SMC-R"
	byOwn       = "our own back end"
	byOneStream = "rdmaconn, 1 connection"
)

// A suite is the rows that run in one place.
type suite struct {
	name, title string
	guests      int
	ours        carrier
	runTime     time.Duration
	rivals      func(workload) []contender
	rows        []row
}

func suites() []*suite { return []*suite{nativeSuite(), guestSuite(), cableSuite()} }

func nativeSuite() *suite {
	const loopback = "127.0.0.1"
	s := &suite{
		name: "shm", title: "Shared memory, natively", ours: carrier{Library: rconn.SHM, Host: loopback}, runTime: 150 * time.Millisecond,
		rivals: func(workload) []contender { return []contender{inGo(byTCP, carrier{Network: "tcp", Host: loopback})} },
	}
	beside := func(t target) map[string]target { return map[string]target{byTCP: t} }
	s.add(one(roundTrip, small), beside(target{Speed: 25}))
	s.add(one(streaming, small), beside(target{Speed: 40}))
	s.add(workload{Kind: streaming, Size: large, Parallel: 1, Cold: true}, beside(target{Speed: 5}))
	s.add(one(opening, 1), beside(target{Speed: 10}))
	s.add(many(64, roundTrip, small), beside(target{Speed: 5, Share: 0.5}))
	s.add(many(1000, roundTrip, small), beside(target{Speed: 5}))
	s.add(many(1000, streaming, medium), beside(target{Speed: 2}))
	s.add(many(64, httpCall, small), beside(target{Speed: 1.3}))
	s.add(many(64, grpcCall, small), beside(target{Speed: 1.3}))
	s.add(workload{Kind: roundTrip, Size: small, Parallel: 1, Busy: true}, beside(target{WorstRound: 1, P99: 2}))
	s.add(workload{Kind: roundTrip, Size: small, Parallel: 1, Pace: time.Millisecond}, beside(target{CPU: 1.2}))
	s.addOthers()
	return s
}

func guestSuite() *suite {
	ours := carrier{Library: rconn.RDMA, Host: testbed.IPv4}
	s := &suite{name: "roce", title: "Soft-RoCE, emulated", guests: 1, ours: ours, runTime: 300 * time.Millisecond}
	s.rivals = func(w workload) []contender {
		tcp := inGo(byTCP, carrier{Network: "tcp", Host: testbed.IPv4})
		yamux := inGo(byYamux, carrier{Library: rconn.RDMA, Host: testbed.IPv4, Yamux: true})
		switch {
		case w.Kind == streaming && w.Parallel > 1:
			return []contender{adjusted(inGo(byOneStream, ours), func(w *workload) { w.Parallel = 1 }), tcp, yamux}
		case w.Kind == opening || w.Parallel > 1 && w.Size == small:
			return []contender{tcp, yamux}
		case w == one(roundTrip, w.Size) || w == one(streaming, w.Size):
			return []contender{{byRstream, startRstream}, tcp}
		}
		return []contender{tcp}
	}
	for _, size := range []int{small, 4 << 10, medium, 64 << 10} {
		s.add(one(roundTrip, size), map[string]target{byRstream: {Speed: 1}})
	}
	s.add(one(streaming, small), map[string]target{byRstream: {Speed: 5}})
	s.add(one(streaming, large), map[string]target{byRstream: {Speed: 1.1}})
	for _, r := range serverRows {
		s.add(r.work, map[string]target{r.rival: {Speed: r.speed}, byYamux: {Speed: 1.3}})
	}
	s.addOthers()
	for _, w := range []workload{one(roundTrip, small), many(64, roundTrip, small)} {
		inGuest := carrier{Library: rconn.SHM, Host: testbed.IPv4}
		w.Quota = true
		s.addRow("quota/"+w.name(), w, nil, inGo("rdmaconn", ours), s.rivals(w)[0])
		s.addRow("quota/shm/"+w.name(), w, nil, inGo("rdmaconn", inGuest), s.rivals(w)[0])
	}
	bridge := inGo("through ibverbs", carrier{Library: rconn.RDMA, Host: testbed.IPv4, Bridge: true})
	s.addRow("ibverbs/rtt/64B", one(roundTrip, small), map[string]target{byOwn: {Speed: 0.9}}, bridge, inGo(byOwn, ours))
	for _, w := range []workload{many(64, roundTrip, small), one(streaming, large)} {
		s.addRow("ibverbs/"+w.name(), w, nil, bridge, inGo(byOwn, ours))
	}
	s.addRow("raw/rtt64B", one(roundTrip, small), nil, inGo("rdmaconn", ours), contender{"perftest", startPerftest})
	s.addRow("raw/stream1MiB", one(streaming, large), nil, inGo("rdmaconn", ours), contender{"perftest", startPerftest})
	return s
}

// serverRows are the traffic of a server on Soft-RoCE.
var serverRows = []struct {
	work  workload
	rival string
	speed float64
}{
	{one(opening, 1), byTCP, 3},
	{many(64, roundTrip, small), byTCP, 2},
	{many(400, roundTrip, small), byTCP, 3},
	{many(200, streaming, medium), byOneStream, 0.9},
	{many(64, httpCall, small), byTCP, 1.2},
	{many(64, grpcCall, small), byTCP, 1.2},
}

// cableSuite has the servers in a second guest, since SMC-R falls back to TCP within one.
func cableSuite() *suite {
	s := &suite{
		name: "cable", title: "Soft-RoCE between two guests, emulated", guests: 2, runTime: 300 * time.Millisecond,
		ours: carrier{Library: rconn.RDMA, Host: testbed.PeerIPv4},
		rivals: func(workload) []contender {
			return []contender{inGo(bySMC, carrier{Network: smcNetwork, Host: testbed.PeerIPv4})}
		},
	}
	for _, r := range serverRows {
		s.add(r.work, map[string]target{bySMC: {Speed: 2}})
	}
	return s
}

// addOthers adds what every transport is measured with, unless the suite has it already.
func (s *suite) addOthers() {
	s.add(workload{Kind: roundTrip, Size: small, Parallel: 1, Bulk: true}, map[string]target{byTCP: {P99: 2}})
	s.add(many(8, roundTrip, 64<<10), map[string]target{byTCP: {Share: 0.5}})
	s.add(workload{Kind: roundTrip, Size: small, Parallel: 1, Busy: true}, nil)
	for _, size := range []int{4 << 10, 64 << 10, large} {
		s.add(one(roundTrip, size), nil)
		s.add(one(streaming, size), nil)
	}
	s.add(one(httpCall, small), nil)
	s.add(one(grpcCall, small), nil)

	open, dedicated := one(opening, 1), s.ours
	dedicated.Dedicated = true
	rivals := s.rivals(open)[:1]
	if s.guests > 0 {
		rivals = append(rivals, contender{"C rsockets", startOpener})
	}
	s.addRow("open/dedicated", open, nil, append([]contender{inGo("rdmaconn", dedicated)}, rivals...)...)
	s.addRow("idle", one(roundTrip, small), nil,
		adjusted(inGo("rdmaconn, 2000 idle", s.ours), func(w *workload) { w.Idle = 2000 }), inGo("rdmaconn, none idle", s.ours))
}

func one(k kind, size int) workload { return many(1, k, size) }

func many(parallel int, k kind, size int) workload {
	return workload{Kind: k, Size: size, Parallel: parallel}
}

func (s *suite) add(w workload, targets map[string]target) {
	s.addRow(w.name(), w, targets, append([]contender{inGo("rdmaconn", s.ours)}, s.rivals(w)...)...)
}

func (s *suite) addRow(name string, w workload, targets map[string]target, contenders ...contender) {
	name = s.name + "/" + name
	for _, r := range s.rows {
		if r.name == name {
			return
		}
	}
	runTime := s.runTime
	if w.Bulk || w.Quota || w.Pace > 0 || w.Parallel >= 200 { // each connection has few operations
		runTime *= 2
	}
	s.rows = append(s.rows, row{name, w, contenders, targets, runTime})
}

func (w workload) name() string {
	size := strings.ReplaceAll(units.BytesSize(float64(w.Size)), " ", "")
	switch {
	case w.Kind == opening:
		return string(w.Kind)
	case w.Kind == httpCall || w.Kind == grpcCall:
		return fmt.Sprintf("%s/%d", w.Kind, w.Parallel)
	case w.Parallel > 1:
		return fmt.Sprintf("conns%d/%s%s", w.Parallel, w.Kind, size)
	case w.Busy:
		return "busy"
	case w.Bulk:
		return "beside-bulk"
	case w.Pace > 0:
		return "paced"
	case w.Cold:
		size += "-cold"
	}
	return fmt.Sprintf("%s/%s", w.Kind, size)
}
