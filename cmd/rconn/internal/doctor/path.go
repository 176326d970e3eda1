package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/rconn"
)

const (
	// The path is probed until it has not failed for steadyAfter, or has failed maxFailures times.
	steadyAfter, probeEvery = 2 * time.Second, 10 * time.Millisecond
	// A busy host can explain one stall, or two.
	maxFailures = 3
)

// A Path is the outcome of probing one for a few seconds.
type Path struct {
	Probes int `json:"probes"`
	// Stalls counts the probes that took so long that a trunk would have moved to TCP.
	Stalls int `json:"stalls"`
	// Breaks counts the queue pairs that failed, or could not be made again.
	Breaks int `json:"breaks"`
}

func (p *Path) keepsFailing() bool { return p != nil && p.Stalls+p.Breaks >= maxFailures }

// watch probes a queue pair with messages of a size, and reports whether it broke.
func (p *Path) watch(ctx context.Context, qp *qpstream.Stream, size int, timeout time.Duration) (broke bool) {
	for since := time.Now(); time.Since(since) < steadyAfter && !p.keepsFailing(); time.Sleep(probeEvery) {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		begun := time.Now()
		_, err := qp.Probe(bounded, size)
		cancel()
		switch p.Probes++; {
		case ctx.Err() != nil || isHangUp(err):
			return false
		case err != nil:
			p.Breaks++
			return true
		case time.Since(begun) >= qpstream.StallTime:
			p.Stalls, since = p.Stalls+1, time.Now()
		}
	}
	return false
}

// isHangUp is true for what a server may do to a silent client.
func isHangUp(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, net.ErrClosed)
}

// probePath uses a size that has arrived, so that a mismatch of MTUs is no failure.
func (v *peerCheck) probePath(ctx context.Context, conn net.Conn) (broke bool) {
	qp, _ := queuePairOf(conn)
	return v.Path.watch(ctx, qp, max(smallestPacket, v.Message.Arrived), v.timeout)
}

// probeNewQueuePairs goes on for as long as they break.
func (v *peerCheck) probeNewQueuePairs(ctx context.Context) {
	for broke := true; broke && !v.Path.keepsFailing(); {
		conn, err := v.dial(ctx, rconn.RDMA)
		if err == nil {
			broke = v.probePath(ctx, conn)
			v.hangUp(ctx, conn)
		} else if broke = ctx.Err() == nil && isSilence(err); broke { // a server may take only one connection
			v.Path.Breaks++
		}
	}
}

func (v *peerCheck) pathFailed() Problem {
	return Problem{
		Cause: PathFailed,
		Text: fmt.Sprintf("RDMA connects, and then keeps failing (stalls: %d, broken queue pairs: %d, in %d probes): "+
			"connections will move to TCP again and again, or break if they cannot", v.Path.Stalls, v.Path.Breaks, v.Path.Probes),
		Cure: lookInto("look for lost packets, pause storms and device resets, at both ends and on the switches between; "+
			"until that is mended, RCONN_TRANSPORTS=tcp spares programs the pauses",
			"rdma statistic show; ip -statistics link show dev "+quote(v.Route.Interface)),
	}
}
