package mlx4_test

import (
	"fmt"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
)

func TestTraffic(t *testing.T) {
	for _, config := range []mlx4.Config{{}, {SmallCQEs: true, NoBlueFlame: true}} {
		t.Run(fmt.Sprintf("%+v", config), func(t *testing.T) { familytest.Traffic(t, config) })
	}
}

func TestArming(t *testing.T) { familytest.Arming(t, mlx4.New(), 8) }
