//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// QueryGID reads sysfs, since no write command gives a GID.
func (d *deviceFile) QueryGID(port uint8, index int) (GIDEntry, error) {
	read := func(table string) (string, error) {
		text, err := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/%s/%d", d.name, port, table, index))
		return strings.TrimSpace(string(text)), err
	}
	text, err := read("gids")
	if err != nil {
		return GIDEntry{}, err
	}
	gid, err := netip.ParseAddr(text)
	if err != nil || gid.IsUnspecified() {
		return GIDEntry{}, err
	}
	kind, err := read("gid_attrs/types")
	if errors.Is(err, unix.EINVAL) { // the address has just been removed
		return GIDEntry{}, nil
	}
	return GIDEntry{GID: gid.As16(), RoCEv2: kind == "RoCE v2"}, err
}
