package mlx5_test

import (
	"fmt"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
)

func TestTraffic(t *testing.T) {
	for _, config := range []mlx5.Config{{}, {CQEVersion0: true, LargeCacheLines: true, NoBlueFlame: true}} {
		t.Run(fmt.Sprintf("%+v", config), func(t *testing.T) { familytest.Traffic(t, config) })
	}
}

func TestArming(t *testing.T) { familytest.Arming(t, mlx5.New(), 4) }
