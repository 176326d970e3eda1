package mlx5

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The comparison with the vendor's provider has no label of 0, for which that
// picks a port at random.
func TestSourcePortWithNoFlowLabel(t *testing.T) {
	assert.EqualValues(t, 0xc000, sourcePort(0))
}
