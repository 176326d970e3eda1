package driver

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCQTableKeepsANumbersOwnersApart(t *testing.T) {
	var (
		polls   sync.Mutex
		cleaned []string
	)
	table := NewCQTable[QPNumber](CQRequest{Polls: &polls}, func(queue *string) {
		assert.False(t, polls.TryLock(), "a poll could run")
		cleaned = append(cleaned, *queue)
	})
	former, next := "former", "next"

	table.Add(7, &former)
	table.Add(7, &former) // its receives complete here too
	assert.Empty(t, cleaned)

	table.Add(7, &next)
	assert.Equal(t, []string{former}, cleaned)
	table.Remove(7, &former)
	assert.Equal(t, []string{former}, cleaned, "those entries are the next owner's")

	table.Reset(&next)
	assert.Same(t, &next, table.Find(7))
	table.Remove(7, &next)
	assert.Nil(t, table.Find(7))
	assert.Equal(t, []string{former, next, next}, cleaned)
}
