//go:build linux

package main

import (
	"bytes"
	"encoding/xml"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestEveryKindOfWorkRuns(t *testing.T) {
	// The race detector would otherwise sleep a second as each worker exits.
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	o := options{pattern: regexp.MustCompile(`^shm/(conns8/|stream/64B|http/1|grpc/1|open$|busy|beside-bulk|paced)`), rounds: 2, runTime: time.Millisecond}
	rows := o.choose(suites())[0].rows
	require.Len(t, rows, len(kinds)+3)
	require.NoError(t, o.measureAll(t.Context(), rows, func(r result) error {
		assert.Len(t, r.Series, 2)
		for _, s := range r.Series {
			assert.Len(t, s.Time, 2)
		}
		return nil
	}))
}

func TestEveryTargetHasItsRival(t *testing.T) {
	for _, s := range suites() {
		for _, r := range s.rows {
			for rival := range r.targets {
				assert.True(t, slices.ContainsFunc(r.contenders[1:], func(c contender) bool { return c.name == rival }), "%s: %s", r.name, rival)
			}
		}
	}
}

func TestVerdictsJudgeEachFigure(t *testing.T) {
	ours := series{Time: []float64{1, 1, 8}, CPU: []float64{3}, P99: 10, Share: []float64{0.25}}
	rival := series{Time: []float64{4, 4, 4}, CPU: []float64{2}, P99: 8}
	assert.Equal(t, "4, met; worst round 1, missed; p99 1.25 ≤ 2, met; CPU 1.50 ≤ 1.2, missed; share 0.25 ≥ 0.5, missed",
		target{Speed: 4, WorstRound: 1, P99: 2, CPU: 1.2, Share: 0.5}.verdict(ours, rival))
}

func TestRatiosArePairedByRound(t *testing.T) {
	r := result{Row: "shm/stream/1MiB", Work: workload{Kind: streaming, Size: 1000}, Series: []series{
		{Name: "ours", Time: []float64{1000, 2000, 4000}, CPU: []float64{10, 20, 30}},
		{Name: "a & b", Time: []float64{9000, 1000, 8000}, P99: 2e6, Target: target{Speed: 2.5}},
	}}
	var table strings.Builder
	printRow(&table, r)
	assert.Equal(t, "| `shm/stream/1MiB` | ours | 2.00 µs (1.00–4.00) | 4.00 Gb/s |  | 20.0 ns |  |  |\n"+
		"|  | a & b | 8.00 µs (1.00–9.00) | 1.00 Gb/s | 2.00 ms |  | **2.00** (0.500–9.00) | 2.5, missed |\n", table.String())

	var chart struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.NewDecoder(bytes.NewReader(drawChart([]result{r}))).Decode(&chart))
	assert.Subset(t, chart.Texts, []string{"shm/stream/1MiB beside a & b", "2.00×", "0.5×", "16×"})
}

func TestP99(t *testing.T) {
	var values []time.Duration
	for i := range time.Duration(200) {
		values = append(values, 200-i)
	}
	assert.Zero(t, p99(values[:99]))
	assert.InDelta(t, 198, p99(values), 0)
}
