//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// counts are of a whole guest, which does nothing else. Unlike its times, they carry over to a card.
type counts struct{ Packets, Calls, WakeUps float64 }

const tracing = "/sys/kernel/tracing"

func mountTracing() error { return unix.Mount("tracefs", tracing, "tracefs", 0, "") }

// countsForOne takes a short run from a long one, which leaves out what it costs to start.
func countsForOne(s session, operations int) (counts, error) {
	var few, all sample
	base, err := countsOf(func() (err error) { few, err = s.run(2); return err })
	if err != nil {
		return counts{}, err
	}
	total, err := countsOf(func() (err error) { all, err = s.run(operations + few.operations); return err })
	more := float64(max(1, all.operations-few.operations))
	return counts{(total.Packets - base.Packets) / more, (total.Calls - base.Calls) / more, (total.WakeUps - base.WakeUps) / more}, err
}

func countsOf(run func() error) (c counts, err error) {
	before, err := roceSent()
	if err != nil {
		return c, err
	}
	// Soft-RoCE's packets reach no interface within one host.
	err = counting("net/net_dev_queue", &c.Packets, func() error {
		return counting("raw_syscalls/sys_enter", &c.Calls, func() error { return counting("sched/sched_wakeup", &c.WakeUps, run) })
	})
	time.Sleep(20 * time.Millisecond) // the kernel keeps a reading for 10 ms
	after, unread := roceSent()
	c.Packets += float64(after - before)
	return c, errors.Join(err, unread)
}

// counting adds up a tracepoint's hits on all CPUs during run.
func counting(tracepoint string, total *float64, run func() error) error {
	id, err := readNumber(filepath.Join(tracing, "events", tracepoint, "id"))
	if err != nil {
		return err
	}
	for cpu := range runtime.NumCPU() {
		fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("perf_event_open", err)
		}
		counter, rest := os.NewFile(uintptr(fd), tracepoint), run
		defer counter.Close()
		run = func() error {
			var hits uint64
			err := errors.Join(rest(), binary.Read(counter, binary.NativeEndian, &hits))
			*total += float64(hits)
			return err
		}
	}
	return run()
}

func roceSent() (uint64, error) {
	return readNumber("/sys/class/infiniband/" + testbed.Device + "/ports/1/hw_counters/sent_pkts")
}

func readNumber(file string) (uint64, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}
