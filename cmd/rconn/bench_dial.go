package main

import (
	"context"
	"fmt"
	"time"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// A trunkUse says what a dial finds. TCP has no trunks.
type trunkUse string

const (
	noTrunk        trunkUse = "none"
	sharedTrunk    trunkUse = "shared"    // which is open already
	dedicatedTrunk trunkUse = "dedicated" // which takes a whole handshake
)

func dialRows(transports []rconn.Transport) (rows []measurement) {
	for _, transport := range transports {
		uses := []trunkUse{sharedTrunk, dedicatedTrunk}
		if transport == rconn.TCP {
			uses = []trunkUse{noTrunk}
		}
		for _, use := range uses {
			rows = append(rows, &dialRow{Event: "dials", Transport: transport, Trunk: use, first: len(rows) == 0})
		}
	}
	return rows
}

// measure times each dial up to the server's first answer, since TCP's returns before Accept.
func (r *dialRow) measure(ctx context.Context, c *benchClient, place string) (err error) {
	defer c.progress.show(func() string { return fmt.Sprintf("%s %s, dials", place, r.Transport) })()
	config := only(r.Transport)
	config.Dedicated = r.Trunk == dedicatedTrunk

	var times histogram
	cost := c.metered(ctx, r.Transport, func() {
		for start := time.Now(); times.count == 0 || times.count < int64(c.dials) && time.Since(start) < c.duration; {
			began := time.Now()
			var conn connection
			if conn, _, err = c.open(ctx, config, c.request(modeEcho, 1, 1)); err != nil {
				return
			}
			times.add(time.Since(began))
			if err = conn.Close(); err != nil {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	r.Dials, r.percentiles, r.CPU = times.count, percentilesOf(&times), cost.per(times.count)
	return nil
}
