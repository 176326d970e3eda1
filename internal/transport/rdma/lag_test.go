package rdma

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func TestProcessThatKeepsUpExcusesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m lagMeter
		assert.False(t, m.excusesPeer())
		stop := m.start()
		time.Sleep(transport.AnswerLimit)
		assert.False(t, m.excusesPeer())
		stop()
		time.Sleep(time.Second)
		assert.False(t, m.excusesPeer())
	})
}

// Nothing is late on a fake clock, so the test does the ticking.
func TestLagExcusesThePeerForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m lagMeter
		m.reset(time.Now())
		time.Sleep(time.Second)
		assert.True(t, m.excusesPeer(), "the tick has yet to run")
		for range transport.AnswerLimit / lagTick {
			m.tick()
			assert.True(t, m.excusesPeer())
			time.Sleep(lagTick)
		}
		assert.False(t, m.excusesPeer())
		time.Sleep(transport.LagLimit)
		assert.False(t, m.excusesPeer())
		assert.False(t, m.tick())
	})
}
