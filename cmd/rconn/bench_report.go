package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/docker/go-units"

	"github.com/rdmaconn/rdmaconn/rconn"
)

type percentiles struct {
	P50  time.Duration `json:"p50_ns"`
	P99  time.Duration `json:"p99_ns"`
	P999 time.Duration `json:"p999_ns"`
	Max  time.Duration `json:"max_ns"`
}

func percentilesOf(h *histogram) percentiles {
	return percentiles{h.at(0.5), h.at(0.99), h.at(0.999), h.max}
}

const percentileTitles = "     P50      P99    P99.9      MAX"

func (p percentiles) columns() string {
	return fmt.Sprintf("%8v %8v %8v %8v", brief(p.P50), brief(p.P99), brief(p.P999), brief(p.Max))
}

// A rowFailure takes the place of a row's figures.
type rowFailure struct {
	Error string `json:"error,omitempty"`
}

func (f *rowFailure) fail(err error) { f.Error = explain(err) }

type benchRow struct {
	Event     string          `json:"event"`
	Transport rconn.Transport `json:"transport"`
	Size      size            `json:"size"`
	Conns     int             `json:"conns"`

	RoundTrips int64 `json:"round_trips"`
	percentiles
	RoundTripCPU cpuCost `json:"round_trip_cpu"`

	Bytes          int64         `json:"bytes"`
	Duration       time.Duration `json:"duration_ns"`
	BytesPerSecond float64       `json:"bytes_per_second"`
	WriteCPU       cpuCost       `json:"write_cpu"`

	rowFailure
	first bool
}

func (r *benchRow) lines() (lines []string) {
	const what, figures = "%8v %5v  %-9v ", "%11v %v %13v %16v %16v"
	if r.first {
		lines = []string{fmt.Sprintf(what+figures, "SIZE", "CONNS", "TRANSPORT", "ROUND TRIPS", percentileTitles, "THROUGHPUT", "CPU/TRIP", "CPU/WRITE")}
	}
	return append(lines, fmt.Sprintf(what, r.Size, r.Conns, r.Transport)+
		cmp.Or(r.Error, fmt.Sprintf(figures, r.RoundTrips, r.columns(), bytesPerSecond(r.BytesPerSecond), r.RoundTripCPU, r.WriteCPU)))
}

type dialRow struct {
	Event     string          `json:"event"`
	Transport rconn.Transport `json:"transport"`
	Trunk     trunkUse        `json:"trunk"`

	Dials int64 `json:"dials"`
	percentiles
	CPU cpuCost `json:"dial_cpu"`

	rowFailure
	first bool
}

func (r *dialRow) lines() (lines []string) {
	const what, figures = "%14v  %-9v ", "%11v %v %16v"
	if r.first {
		lines = []string{"", fmt.Sprintf(what+figures, "TRUNK", "TRANSPORT", "DIALS", percentileTitles, "CPU/DIAL")}
	}
	return append(lines, fmt.Sprintf(what, r.Trunk, r.Transport)+cmp.Or(r.Error, fmt.Sprintf(figures, r.Dials, r.columns(), r.CPU)))
}

func bytesPerSecond(rate float64) string { return units.BytesSize(rate) + "/s" }

type leftOut struct {
	Event     string          `json:"event"`
	Transport rconn.Transport `json:"transport"`
	Error     string          `json:"error"`
}

func (l leftOut) lines() []string { return []string{fmt.Sprintf("no %s: %s", l.Transport, l.Error)} }
