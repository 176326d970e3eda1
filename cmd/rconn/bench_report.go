package main

import (
	"fmt"
	"time"

	"github.com/docker/go-units"

	"github.com/rdmaconn/rdmaconn/rconn"
)

type benchRow struct {
	Event     string          `json:"event"`
	Transport rconn.Transport `json:"transport"`
	Size      size            `json:"size"`
	Conns     int             `json:"conns"`

	RoundTrips int64         `json:"round_trips"`
	P50        time.Duration `json:"p50_ns"`
	P99        time.Duration `json:"p99_ns"`
	P999       time.Duration `json:"p999_ns"`
	Max        time.Duration `json:"max_ns"`

	Bytes          int64         `json:"bytes"`
	Duration       time.Duration `json:"duration_ns"`
	BytesPerSecond float64       `json:"bytes_per_second"`

	Error string `json:"error,omitempty"`
	first bool
}

func (r benchRow) lines() (lines []string) {
	const what, figures = "%8v %5v  %-9v ", "%11v %8v %8v %8v %8v %13v"
	if r.first {
		lines = []string{fmt.Sprintf(what+figures, "SIZE", "CONNS", "TRANSPORT", "ROUND TRIPS", "P50", "P99", "P99.9", "MAX", "THROUGHPUT")}
	}
	line := fmt.Sprintf(what, r.Size, r.Conns, r.Transport)
	if r.Error != "" {
		return append(lines, line+r.Error)
	}
	return append(lines, line+fmt.Sprintf(figures,
		r.RoundTrips, brief(r.P50), brief(r.P99), brief(r.P999), brief(r.Max), bytesPerSecond(r.BytesPerSecond)))
}

func bytesPerSecond(rate float64) string { return units.BytesSize(rate) + "/s" }

type leftOut struct {
	Event     string          `json:"event"`
	Transport rconn.Transport `json:"transport"`
	Error     string          `json:"error"`
}

func (l leftOut) lines() []string { return []string{fmt.Sprintf("no %s: %s", l.Transport, l.Error)} }
