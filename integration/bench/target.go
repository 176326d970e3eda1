//go:build linux

package main

import (
	"fmt"
	"strings"
)

// A target is what the library should reach beside one rival. Zero means none.
type target struct {
	// Speed is the least for the median of our speed over the rival's, and WorstRound for the lowest.
	Speed, WorstRound float64
	// P99 and CPU are the most for ours over the rival's.
	P99, CPU float64
	// Share is the least for our slowest connection's operations over the mean.
	Share float64
}

// verdict names each figure that is not in the table already.
func (t target) verdict(ours, rival series) string {
	var parts []string
	judge := func(goal float64, met bool, text string) {
		if goal > 0 {
			parts = append(parts, fmt.Sprintf("%s%g, %s", text, goal, map[bool]string{true: "met", false: "missed"}[met]))
		}
	}
	speed, share := ours.speedBeside(rival), spreadOf(ours.Share).median
	p99, cpu := ours.P99/rival.P99, spreadOf(ours.CPU).median/spreadOf(rival.CPU).median
	judge(t.Speed, speed.median >= t.Speed, "")
	judge(t.WorstRound, speed.low >= t.WorstRound, "worst round ")
	judge(t.P99, p99 > 0 && p99 <= t.P99, fmt.Sprintf("p99 %.2f ≤ ", p99))
	judge(t.CPU, cpu <= t.CPU, fmt.Sprintf("CPU %.2f ≤ ", cpu))
	judge(t.Share, share >= t.Share, fmt.Sprintf("share %.2f ≥ ", share))
	return strings.Join(parts, "; ")
}
