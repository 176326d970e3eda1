package poller

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A countedCQ has so many completions for nobody, and calls polled after each poll.
type countedCQ struct {
	CQ
	left   int
	polled func(count int)
}

func (cq *countedCQ) Poll(completions []verbs.Completion) (int, error) {
	count := min(cq.left, len(completions))
	cq.left -= count
	cq.polled(count)
	return count, nil
}

func TestDrainGoesOnWhileSlotsAreFreed(t *testing.T) {
	cq := &countedCQ{left: 1000}
	q := &queue{cq: cq, reserved: cq.left}
	cq.polled = func(count int) { q.reserved -= count }
	q.drain()
	require.Zero(t, cq.left)
}

func TestDrainEndsAfterTwoSweepsOfABusyQueue(t *testing.T) {
	const taken, endless = 1024, 1 << 20
	cq := &countedCQ{left: endless, polled: func(int) {}}
	(&queue{cq: cq, reserved: taken}).drain()
	require.Equal(t, 2*taken, endless-cq.left)
}
