//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"strconv"
	"syscall"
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

var kinds = map[kind]struct {
	serve   func(workload, net.Listener) error
	connect func(workload, client) ([]lane, error)
}{
	roundTrip: {workload.serveBursts, workload.connectForBursts},
	streaming: {workload.serveBursts, workload.connectForBursts},
	opening:   {workload.serveOpens, workload.connectForOpens},
	httpCall:  {workload.serveHTTP, workload.connectForHTTP},
	grpcCall:  {workload.serveGRPC, workload.connectForGRPC},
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
	go func() { ended <- kinds[j.Work.Kind].serve(j.Work, l) }()
	go func() { ended <- computeWhenTold() }()
	return <-ended
}

// computeWhenTold computes from one line of the input to the next, and so not while a rival runs.
func computeWhenTold() error {
	lines := bufio.NewScanner(input())
	for lines.Scan() {
		stop := inBackground(compute)
		lines.Scan()
		_ = stop() // computing cannot fail
	}
	return lines.Err()
}

func (j job) drive() error {
	c, err := j.Over.client(j.Server)
	if err != nil {
		return err
	}
	background, err := j.Work.background(c)
	if err != nil {
		return err
	}
	lanes, err := kinds[j.Work.Kind].connect(j.Work, c)
	if err != nil {
		return err
	}
	counts := bufio.NewScanner(input())
	for counts.Scan() {
		count, err := strconv.Atoi(counts.Text())
		if err != nil {
			return err
		}
		stop := func() error { return nil }
		if background != nil {
			stop = inBackground(background)
		}
		s, err := runLanes(lanes, count)
		if err = errors.Join(err, stop(), c.check()); err != nil {
			return err
		}
		line := fmt.Append(nil, s.operations, int64(s.elapsed), s.fewest)
		for _, latency := range s.latencies {
			line = strconv.AppendInt(append(line, ' '), int64(latency), 10)
		}
		fmt.Printf("%s\n", line)
	}
	return counts.Err()
}

// background returns what a client repeats beside its runs, or nil.
func (w workload) background(c client) (step func() error, _ error) {
	switch {
	case w.Busy:
		return compute, nil
	case w.Bulk:
		return connectForBulk(c)
	}
	return nil, nil
}

// input waits on Go's poller. A thread that blocks in a read would hold one of
// the scheduler's few processors until the runtime took it back.
func input() io.Reader {
	_ = syscall.SetNonblock(syscall.Stdin, true) // a blocking one works too
	return os.NewFile(uintptr(syscall.Stdin), "stdin")
}
