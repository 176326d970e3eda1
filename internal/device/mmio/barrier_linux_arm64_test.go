package mmio

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/trap"
)

func TestBarriersReachADevice(t *testing.T) {
	toDevice()
	FromDevice()
	for function, want := range map[string]trap.Fence{"mmio.toDevice": "DMB OSHST", "mmio.fromDevice": "DMB OSHLD"} {
		fences, err := trap.Fences(function)
		require.NoError(t, err)
		assert.Equal(t, []trap.Fence{want}, fences, function)
	}
}
