//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

func printHeading(w io.Writer, title string) {
	fmt.Fprintf(w, "\n### %s\n\n", title)
	fmt.Fprintln(w, "| Work | By | Time for one | Rate | p99 | CPU for one | Our speed beside it | Target |")
	fmt.Fprintln(w, "|---|---|--:|--:|--:|--:|--:|---|")
}

func printRow(w io.Writer, r result) {
	for i, s := range r.Series {
		var name, speed string
		ratio, took := r.Series[0].speedBeside(s), spreadOf(s.Time)
		if i == 0 {
			name = "`" + r.Row + "`"
		} else {
			speed = "**" + figure(ratio.median) + "** " + ratio.bounds(1)
		}
		scale, _ := timeUnit(took.median)
		fmt.Fprintf(w, "| %s |\n", strings.Join([]string{
			name, s.Name, duration(took.median) + " " + took.bounds(scale), rate(r.Work, took.median),
			duration(s.P99), duration(spreadOf(s.CPU).median), speed, s.Target.verdict(r.Series[0], s),
		}, " | "))
	}
}

func printCounts(w io.Writer, results []result) {
	fmt.Fprintln(w, "\n| Work | By | Packets | System calls | Wake-ups |\n|---|---|--:|--:|--:|")
	for _, r := range results {
		for _, s := range r.Series {
			if c := s.Counts; c != (counts{}) {
				fmt.Fprintf(w, "| `%s` | %s | %.2f | %.2f | %.2f |\n", r.Row, s.Name, c.Packets, c.Calls, c.WakeUps)
			}
		}
	}
}

func (s spread) bounds(scale float64) string {
	return "(" + figure(s.low/scale) + "–" + figure(s.high/scale) + ")"
}

// figure gives three significant digits, and all of a whole part.
func figure(value float64) string {
	decimals := 2 - int(math.Floor(math.Log10(value)))
	return strconv.FormatFloat(value, 'f', min(max(decimals, 0), 4), 64)
}

func timeUnit(nanoseconds float64) (scale float64, name string) {
	switch {
	case nanoseconds >= 1e6:
		return 1e6, "ms"
	case nanoseconds >= 1e3:
		return 1e3, "µs"
	}
	return 1, "ns"
}

// duration leaves out a time that is not known.
func duration(nanoseconds float64) string {
	if nanoseconds == 0 {
		return ""
	}
	scale, unit := timeUnit(nanoseconds)
	return figure(nanoseconds/scale) + " " + unit
}

func rate(w workload, nanoseconds float64) string {
	switch perSecond := 1e9 / nanoseconds; {
	case w.Kind == streaming && w.Size > small:
		return figure(float64(8*w.Size)/nanoseconds) + " Gb/s"
	case perSecond >= 1e6:
		return figure(perSecond/1e6) + " M/s"
	case perSecond >= 1e3:
		return figure(perSecond/1e3) + " k/s"
	default:
		return figure(perSecond) + " /s"
	}
}
