package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func init() { roles["rstream server"] = rstreamServerInGo }

func rstreamServerInGo(args []string) error {
	w, err := parseWorkload(args[0])
	if err != nil {
		return err
	}
	l, err := softRoCE.listen(context.Background(), "tcp", net.JoinHostPort(softRoCE.host, "0"))
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	_, err = w.play(conn, false, false)
	return errors.Join(err, conn.Close())
}

// timeGo returns the microseconds that a message takes between two Go processes.
func (w workload) timeGo(b *testing.B) float64 {
	server := startRole(b, "rstream server", w.String())
	conn := softRoCE.connect(b, server.line())
	elapsed, err := w.play(conn, true, false)
	require.NoError(b, errors.Join(err, conn.Close()))
	server.finish()
	return float64(elapsed) / float64(time.Microsecond) / float64(2*w.burst*w.iterations)
}

// timeC returns the same for two C processes, which is rstream's last column.
func (w workload) timeC(b *testing.B) float64 {
	server, port := w.rstreamServer(b, softRoCE.host)
	report := strings.Fields(w.rstream(b, "-s", softRoCE.host, "-p", port).finish())
	server.finish()
	microseconds, err := strconv.ParseFloat(report[len(report)-1], 64)
	require.NoError(b, err, report)
	return microseconds
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// BenchmarkKernelBesideRstream runs each workload in Go and then in C, once for
// each iteration, and reports medians. A Go/C below 1 means that Go is faster.
func BenchmarkKernelBesideRstream(b *testing.B) {
	needKernel(b)
	for _, bench := range []struct {
		name string
		workload
		messagesPerOp float64
	}{
		{"64B round trip", workload{size: 64, burst: 1, iterations: 3000}, 2},
		{"64B stream", workload{size: 64, burst: 10_000, iterations: 1}, 1},
		{"1MiB stream", workload{size: 1 << 20, burst: 20, iterations: 1}, 1},
	} {
		b.Run(bench.name, func(b *testing.B) {
			var inGo, inC, ratios []float64
			for b.Loop() {
				ours, theirs := bench.timeGo(b), bench.timeC(b)
				inGo, inC, ratios = append(inGo, ours), append(inC, theirs), append(ratios, ours/theirs)
			}
			b.ReportMetric(0, "ns/op") // it would include starting the processes
			b.ReportMetric(median(inGo)*bench.messagesPerOp, "Go-µs")
			b.ReportMetric(median(inC)*bench.messagesPerOp, "C-µs")
			b.ReportMetric(median(ratios), "Go/C")
			b.ReportMetric(slices.Min(ratios), "Go/C-min")
			b.ReportMetric(slices.Max(ratios), "Go/C-max")
		})
	}
}
