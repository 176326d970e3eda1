//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth, chartTop, chartBottom = 960, 56, 34
	plotLeft, plotRight               = 470, 890
	lineHeight, barHeight             = 26, 14
)

// A bar is the library's speed beside a rival.
type bar struct {
	row, rival string
	speed      spread
	target     float64
}

func barsOf(results []result) (bars []bar) {
	for _, r := range results {
		for _, s := range r.Series {
			if s.Target.Speed > 0 {
				bars = append(bars, bar{r.Row, s.Name, r.Series[0].speedBeside(s), s.Target.Speed})
			}
		}
	}
	return bars
}

// drawChart has a bar for each target of speed. Bars start at equal speed, on a scale of powers of two.
func drawChart(results []result) []byte {
	bars := barsOf(results)
	lowest, highest := -1.0, 1.0
	for _, b := range bars {
		lowest = min(lowest, math.Floor(math.Log2(b.speed.low)))
		highest = max(highest, math.Ceil(math.Log2(max(b.speed.high, b.target))))
	}
	x := func(ratio float64) float64 {
		return plotLeft + (math.Log2(ratio)-lowest)/(highest-lowest)*(plotRight-plotLeft)
	}

	var svg bytes.Buffer
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	plotBottom := chartTop + lineHeight*len(bars)
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`, chartWidth, plotBottom+chartBottom)
	draw(`<rect width="100%%" height="100%%" fill="white"/>`)
	draw(`<text x="12" y="22" font-weight="bold">Our speed beside a rival: above 1, we are faster</text>`)
	draw(`<text x="12" y="41" fill="#555">Bar: the median. Line: the range. Red mark: the target.</text>`)
	for power := lowest; power <= highest; power++ {
		ratio := math.Exp2(power)
		draw(`<path d="M%.1f %dV%d" stroke="#ddd"/>`, x(ratio), chartTop, plotBottom)
		draw(`<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`, x(ratio), plotBottom+18, ratio)
	}
	for i, b := range bars {
		speed, middle := b.speed, chartTop+lineHeight*i+lineHeight/2
		label, colour := b.row+" beside "+b.rival, "#6baed6"
		if !strings.HasPrefix(b.row, "shm/") {
			label, colour = label+" (emulated)", "#bbb"
		}
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-12, middle+4, html.EscapeString(label))
		draw(`<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="%d"/>`, x(1), middle, x(speed.median), colour, barHeight)
		draw(`<path d="M%.1f %dH%.1f" stroke="black"/>`, x(speed.low), middle, x(speed.high))
		draw(`<path d="M%.1f %dv%d" stroke="#c00" stroke-width="2"/>`, x(b.target), middle-barHeight/2-3, barHeight+6)
		draw(`<text x="%d" y="%d" text-anchor="end">%s×</text>`, chartWidth-12, middle+4, figure(speed.median))
	}
	draw(`</svg>`)
	return svg.Bytes()
}
