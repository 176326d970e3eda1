package poller

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSpinsInVainBecomeRare(t *testing.T) {
	var b backoff
	spins := 0
	for range 1000 {
		if b.allows() {
			spins++
			b.learn(false)
		}
	}
	assert.Less(t, spins, 25)
	for !b.allows() {
		continue
	}
	b.learn(true)
	assert.True(t, b.allows(), "one success should bring them back")
}
