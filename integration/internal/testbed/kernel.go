package testbed

import (
	"fmt"
	"slices"
)

// Kernel is a series of Debian kernels.
type Kernel string

// The kernels that the test bed boots.
const (
	Linux612 Kernel = "6.12"
	Linux61  Kernel = "6.1"
	// Newest is whichever kernel Debian 13's backports have when its image is built.
	Newest Kernel = "newest"
)

// Kernels lists them all, the usual one first.
var Kernels = []Kernel{Linux612, Linux61, Newest}

// ParseKernel returns the kernel series with the given name.
func ParseKernel(name string) (Kernel, error) {
	if !slices.Contains(Kernels, Kernel(name)) {
		return "", fmt.Errorf("unknown kernel %q: use one of %v", name, Kernels)
	}
	return Kernel(name), nil
}

// origin says which package names the kernel's current image, and where it is.
func (k Kernel) origin() (metapackage string, suites []string) {
	switch k {
	case Newest:
		return "linux-image-amd64", []string{"trixie-backports"}
	case Linux612:
		return "linux-image-6.12-amd64", []string{"bookworm", "bookworm-security"}
	}
	return "linux-image-amd64", []string{"bookworm", "bookworm-security"}
}

// modules are loaded at boot.
func (k Kernel) modules() []string {
	// Up to Linux 6.13, rxe and siw ask for their checksums by name, so no
	// dependency brings those in.
	checksums := func(names ...string) []string {
		if k == Newest {
			return nil
		}
		return names
	}
	return slices.Concat(
		[]string{"virtio_pci", "9pnet_virtio", "9p", "dummy"},
		checksums("crc32_generic"), []string{"rdma_rxe", "rdma_ucm"},
		[]string{"virtio_net", "veth", "8021q", "bonding"},          // links
		[]string{"sch_netem", "sch_ingress", "cls_u32", "act_gact"}, // faults
		checksums("crc32c_generic", "libcrc32c"),
	)
}
