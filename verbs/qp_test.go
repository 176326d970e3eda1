package verbs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/driver"
)

type watchedQP struct {
	driver.QP
	destroying func()
}

func (q watchedQP) Destroy() error {
	q.destroying()
	return nil
}

type detachedQP struct{ watchedQP }

func (detachedQP) Detached() {}

func TestCloseHoldsUpPollsOnlyIfItCleansTheCQ(t *testing.T) {
	var couldPoll []bool
	cq := &CQ{}
	watched := watchedQP{destroying: func() {
		free := cq.mu.TryLock()
		if couldPoll = append(couldPoll, free); free {
			cq.mu.Unlock()
		}
	}}
	for _, backend := range []driver.QP{watched, detachedQP{watched}} {
		qp := &QP{device: &Device{events: &eventRouter{}}, cqs: pairOf(cq, cq), backend: backend}
		require.NoError(t, qp.Close())
	}
	assert.Equal(t, []bool{false, true}, couldPoll)
}
