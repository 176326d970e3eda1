//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// jobVariable holds a job, and makes this program one of the workers.
const jobVariable = "RCONN_BENCH_JOB"

type job struct {
	Work    workload
	Over    carrier
	Profile bool
	// Server is the address to dial. The server itself has none.
	Server string
}

// A carrier is a transport of the library, with no fallback, or a network of
// package net. Both have their default settings, except for Dedicated.
type carrier struct {
	Library rconn.Transport
	Network string
	Host    string
	// Dedicated gives each connection a queue pair or a segment of its own.
	Dedicated bool
}

func (c carrier) config() rconn.Config {
	return rconn.Config{Transports: []rconn.Transport{c.Library}, Dedicated: c.Dedicated}
}

func (c carrier) listen() (net.Listener, error) {
	address := net.JoinHostPort(c.Host, "0")
	switch c.Network {
	case "":
		config := listener.Config(c.config())
		return config.Listen(context.Background(), "tcp", address)
	case "unix":
		address = fmt.Sprintf("@rdmaconn-bench-%d", os.Getpid())
	}
	return net.Listen(c.Network, address)
}

func (j job) dial(ctx context.Context) (net.Conn, error) {
	if j.Over.Network == "" {
		return (&rconn.Dialer{Config: j.Over.config()}).DialContext(ctx, "tcp", j.Server)
	}
	return new(net.Dialer).DialContext(ctx, j.Over.Network, j.Server)
}

// A lane is one of a client's parallel lines of work. It does about count
// operations, and says how many.
type lane func(count int, watch *stopwatch) (int, error)

var kinds = map[kind]struct {
	serve   func(job, net.Listener) error
	connect func(job) ([]lane, error)
}{
	roundTrip: {job.serveBursts, job.connectForBursts},
	streaming: {job.serveBursts, job.connectForBursts},
	opening:   {job.serveOpens, job.connectForOpens},
	httpCall:  {job.serveHTTP, job.connectForHTTP},
	grpcCall:  {job.serveGRPC, job.connectForGRPC},
}

func work(encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	if j.Profile {
		var profile bytes.Buffer
		if err := pprof.StartCPUProfile(&profile); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			_, _ = profile.WriteTo(os.Stdout) // whoever reads it finds it cut short
		}()
	}
	if j.Server == "" {
		return j.serve()
	}
	return j.drive()
}

func (j job) serve() error {
	l, err := j.Over.listen()
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	ended := make(chan error, 2)
	go func() { ended <- kinds[j.Work.Kind].serve(j, l) }()
	go func() {
		_, err := io.Copy(io.Discard, input())
		ended <- err
	}()
	return <-ended
}

func (j job) drive() error {
	lanes, err := kinds[j.Work.Kind].connect(j)
	if err != nil {
		return err
	}
	counts := bufio.NewScanner(input())
	for counts.Scan() {
		count, err := strconv.Atoi(counts.Text())
		if err != nil {
			return err
		}
		s, err := runLanes(lanes, count)
		if err != nil {
			return err
		}
		line := fmt.Append(nil, s.operations, int64(s.elapsed))
		for _, latency := range s.latencies {
			line = strconv.AppendInt(append(line, ' '), int64(latency), 10)
		}
		fmt.Printf("%s\n", line)
	}
	return counts.Err()
}

// input waits on Go's poller. A thread that blocks in a read would hold one of
// the scheduler's few processors until the runtime took it back.
func input() io.Reader {
	_ = syscall.SetNonblock(syscall.Stdin, true) // a blocking one works too
	return os.NewFile(uintptr(syscall.Stdin), "stdin")
}

func runLanes(lanes []lane, count int) (total sample, _ error) {
	count = max(1, count/len(lanes))
	watches, done, failures := make([]*stopwatch, len(lanes)), make([]int, len(lanes)), make([]error, len(lanes))
	for i := range watches {
		watches[i] = newStopwatch(count, len(lanes), i)
	}
	var running sync.WaitGroup
	start := time.Now()
	for i, run := range lanes {
		running.Go(func() { done[i], failures[i] = run(count, watches[i]) })
	}
	running.Wait()
	total.elapsed = time.Since(start)
	for i, watch := range watches {
		total.operations += done[i]
		total.latencies = append(total.latencies, watch.latencies...)
	}
	return total, errors.Join(failures...)
}

// A stopwatch times a sample of operations, because the clock is not free.
type stopwatch struct {
	stride, skip int
	latencies    []time.Duration
}

func newStopwatch(count, lanes, index int) *stopwatch {
	const minStride, maxSamples = 3, 4000
	// An odd stride does not fall into step with a ring.
	stride := max(minStride, count*lanes/maxSamples) | 1
	return &stopwatch{stride, index % stride, make([]time.Duration, 0, count/stride+1)}
}

// repeated makes a lane of an operation.
func repeated(operation func() error) lane {
	return func(count int, watch *stopwatch) (_ int, err error) {
		for i := 0; i < count && err == nil; i++ {
			if watch.skip--; watch.skip >= 0 {
				err = operation()
				continue
			}
			start := time.Now()
			err = operation()
			watch.latencies, watch.skip = append(watch.latencies, time.Since(start)), watch.stride-1
		}
		return count, err
	}
}
