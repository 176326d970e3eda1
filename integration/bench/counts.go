//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// counts are of a whole guest, which does nothing else. Unlike its times, they carry over to a card.
type counts struct{ Packets, Calls, WakeUps float64 }

// A meter has a counter on each CPU for each of its tracepoints.
type meter map[string][]*os.File

const (
	tracing = "/sys/kernel/tracing"
	// Soft-RoCE's packets reach no interface within one host, and so are counted apart.
	packetSent, callMade, threadWoken = "net/net_dev_queue", "raw_syscalls/sys_enter", "sched/sched_wakeup"
)

// startMeter slows the guest down for good. The first counters have the kernel patch its own code.
func startMeter() (meter, error) {
	m := meter{}
	return m, errors.Join(unix.Mount("tracefs", tracing, "tracefs", 0, ""), onOneCPU(func() error { return m.open(0) }), m.open(1))
}

func (m meter) open(cpu int) error {
	for _, tracepoint := range []string{packetSent, callMade, threadWoken} {
		id, err := readNumber(filepath.Join(tracing, "events", tracepoint, "id"))
		if err != nil {
			return err
		}
		fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("perf_event_open", err)
		}
		m[tracepoint] = append(m[tracepoint], os.NewFile(uintptr(fd), tracepoint))
	}
	return nil
}

func (m meter) read() (counts, error) {
	time.Sleep(20 * time.Millisecond) // the kernel keeps a reading of the device for 10 ms
	sent, err := roceSent()
	total := func(tracepoint string) (sum float64) {
		for _, counter := range m[tracepoint] {
			var hits uint64
			err = errors.Join(err, binary.Read(counter, binary.NativeEndian, &hits))
			sum += float64(hits)
		}
		return sum
	}
	c := counts{float64(sent) + total(packetSent), total(callMade), total(threadWoken)}
	return c, err
}

// countsForOne takes a short run from a long one, which leaves out what it costs to start.
func (m meter) countsForOne(s session, operations int) (counts, error) {
	a, err1 := m.read()
	short, err2 := s.run(2)
	b, err3 := m.read()
	long, err4 := s.run(operations + short.operations)
	c, err5 := m.read()
	each := func(a, b, c float64) float64 {
		return (c - b - (b - a)) / float64(max(1, long.operations-short.operations))
	}
	return counts{each(a.Packets, b.Packets, c.Packets), each(a.Calls, b.Calls, c.Calls), each(a.WakeUps, b.WakeUps, c.WakeUps)},
		errors.Join(err1, err2, err3, err4, err5)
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
