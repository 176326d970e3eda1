//go:build linux && amd64

package bridge

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A card is a device in the fake sysfs.
type card struct {
	emulator.Family
	pciVendor, pciDevice uint16
	// hasBackend says that the bridge drives it only when asked to.
	hasBackend bool
}

var (
	e810      = &card{Family: irdma{}, pciVendor: 0x8086, pciDevice: 0x1592}
	thor      = &card{Family: bnxt{}, pciVendor: 0x14e4, pciDevice: 0x1750}
	connectX3 = &card{Family: mlx4.New(), pciVendor: 0x15b3, pciDevice: 0x1003, hasBackend: true}
	connectX5 = &card{Family: mlx5WithoutIoctls{mlx5.New()}, pciVendor: 0x15b3, pciDevice: 0x1017, hasBackend: true}
	unknown   = &card{Family: unknownFamily{}, pciVendor: 0xfffe, pciDevice: 1}

	// cards are in the order of their nodes.
	cards = []*card{e810, thor, connectX3, connectX5, unknown}

	bridgedCards = []*card{e810, thor}
	knownCards   = []*card{e810, thor, connectX3, connectX5}
)

// mlx5WithoutIoctls grants neither DEVX nor dynamic UARs, which would need them.
type mlx5WithoutIoctls struct{ emulator.Family }

func (f mlx5WithoutIoctls) Open(private uverbs.Private) (emulator.Context, error) {
	const flags, devx, libraryCaps, dynamicUARs = 8, 1, 24, 2
	private.Request = slices.Clone(private.Request)
	for offset, bit := range map[int]byte{flags: devx, libraryCaps: dynamicUARs} {
		if offset < len(private.Request) { // after a failure the provider tries older, shorter forms
			private.Request[offset] &^= bit
		}
	}
	return f.Family.Open(private)
}

type unknownFamily struct{ emulator.Family }

func (unknownFamily) Model() emulator.Model {
	return emulator.Model{Name: "unknown0", Driver: 99, ABI: 1}
}

func (c *card) info() uverbs.DeviceInfo {
	model := c.Model()
	return uverbs.DeviceInfo{
		Name: model.Name, Node: fmt.Sprint("uverbs", slices.Index(cards, c)), Driver: model.Driver, ABI: model.ABI, Real: true,
	}
}

func forEach(t *testing.T, cards []*card, test func(*testing.T, *card)) {
	for _, c := range cards {
		t.Run(c.Model().Driver.String(), func(t *testing.T) { test(t, c) })
	}
}
