package inventory

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func hostWith(files map[string]string) Host {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return Host{root}
}

func TestMachine(t *testing.T) {
	lines := hostWith(map[string]string{
		"proc/sys/kernel/osrelease":  "6.12.1",
		"etc/os-release":             "NAME=\"Debian\"\nPRETTY_NAME=\"Debian 12\"",
		"proc/cpuinfo":               "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c",
		"proc/self/limits":           "Max open files     1024     4096    files\nMax locked memory  8388608  unlimited  bytes",
		"proc/self/cgroup":           "0::/team",
		"sys/fs/cgroup/team/cpu.max": "50000 100000",
	}).Machine()
	assert.Equal(t, "system   Linux 6.12.1, Debian 12", lines[0])
	assert.Contains(t, lines[1], "implementer 0x41, part 0xd0c, ")
	assert.Equal(t, "limits   memlock 8388608, open files 1024, cpu.max 50000 100000", lines[2])
}

func TestAdapters(t *testing.T) {
	const card = "sys/class/infiniband/mlx5_0/"
	assert.Equal(t, []Adapter{
		{"mlx5_0", []string{
			"model MT4119, board MT_0000000010, PCI 15B3:1017", "firmware 16.35.2000, driver mlx5_core, version 24.10",
			"bus 8.0 GT/s PCIe, x16", "port 1, ACTIVE, InfiniBand, 100 Gb/sec (4X EDR)",
		}},
		{"rxe0", []string{"port 1, DOWN"}},
	}, hostWith(map[string]string{
		card + "hca_type": "MT4119", card + "board_id": "MT_0000000010", card + "fw_ver": "16.35.2000",
		card + "node_guid":                 "0002:c903:0012:3456",
		card + "device/uevent":             "DRIVER=mlx5_core\nPCI_ID=15B3:1017",
		card + "device/current_link_speed": "8.0 GT/s PCIe", card + "device/current_link_width": "16",
		card + "ports/1/state": "4: ACTIVE", card + "ports/1/link_layer": "InfiniBand", card + "ports/1/rate": "100 Gb/sec (4X EDR)",
		"sys/module/mlx5_core/version":            "24.10",
		"sys/class/infiniband/rxe0/ports/1/state": "1: DOWN",
	}).Adapters())
}
