//go:build linux

package main

import (
	"slices"
	"time"
)

// A spread sums values up.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	if n == 0 {
		return spread{}
	}
	return spread{sorted[0], (sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[n-1]}
}

// speedBeside compares round by round. Above 1, s is faster.
func (s series) speedBeside(rival series) spread {
	ratios := make([]float64, len(s.Time))
	for i := range ratios {
		ratios[i] = rival.Time[i] / s.Time[i]
	}
	return spreadOf(ratios)
}

// p99 returns zero if there are too few values to have one.
func p99(values []time.Duration) float64 {
	if len(values) < 100 {
		return 0
	}
	slices.Sort(values)
	return float64(values[(len(values)*99+99)/100-1])
}
