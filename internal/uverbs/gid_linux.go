//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// portEntry reads sysfs, since no write command gives a port's tables.
func (d *deviceFile) portEntry(port uint8, table string, index int) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/%s/%d", d.name, port, table, index))
	return strings.TrimSpace(string(text)), err
}

func (d *deviceFile) QueryPKey(port uint8, index int) (uint16, error) {
	text, err := d.portEntry(port, "pkeys", index)
	if err != nil {
		return 0, err
	}
	key, err := strconv.ParseUint(text, 0, 16)
	return uint16(key), err
}

func (d *deviceFile) QueryGID(port uint8, index int) (GIDEntry, error) {
	text, err := d.portEntry(port, "gids", index)
	if err != nil {
		return GIDEntry{}, err
	}
	gid, err := netip.ParseAddr(text)
	if err != nil || gid.IsUnspecified() {
		return GIDEntry{}, err
	}
	kind, err := d.portEntry(port, "gid_attrs/types", index)
	if errors.Is(err, unix.EINVAL) { // the address has just been removed
		return GIDEntry{}, nil
	}
	return GIDEntry{GID: gid.As16(), RoCEv2: kind == "RoCE v2"}, err
}
