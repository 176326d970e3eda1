package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func TestEachBackEndDescribesItselfAndGetsItsDevices(t *testing.T) {
	var names []string
	for backend := range driver.Backends() {
		names = append(names, backend.Name)
		assert.NotEmpty(t, backend.CheckedAgainst, backend.Name)
		assert.Equal(t, backend.PCIDriver == "", backend.Module == "", "%s needs both or neither", backend.Name)

		matched, err := driver.Match(uverbs.DeviceInfo{Driver: backend.Driver, ABI: backend.MaxABI})
		if assert.NoError(t, err) {
			assert.Equal(t, backend.Name, matched.Name, "two have the driver %v", backend.Driver)
		}
	}
	assert.Subset(t, names, []string{"mlx4", "mlx5", "mthca", "qlnxr", "rxe", "siw"})
}
