package transports_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/transports"
)

func TestTableKeepsItsRules(t *testing.T) {
	seen := map[string]bool{}
	for i, line := range transports.All {
		properties := line.Properties()
		assert.Regexp(t, "^[a-z0-9]+$", properties.Name, "a list that users write is lowered, and split at punctuation")
		assert.False(t, seen[properties.Name], "%s is taken", properties.Name)
		seen[properties.Name] = true
		assert.Equal(t, i == len(transports.All)-1, properties.Native, "TCP is the last line, so that it chooses the port")
		assert.NotPanics(t, func() { _ = line == transports.All[i] }, "%s is not comparable", properties.Name)
	}
}
