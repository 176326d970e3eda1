//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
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
	entry := GIDEntry{GID: gid.As16(), RoCEv2: kind == "RoCE v2"}
	// InfiniBand's entries have no interface, and iWARP's hold no IP address.
	if name, unnamed := d.portEntry(port, "gid_attrs/ndevs", index); unnamed == nil && (entry.RoCEv2 || gid.Is4In6()) && isForeign(name, gid) {
		return GIDEntry{}, nil
	}
	return entry, err
}

// isForeign recognizes the entries of other network namespaces, which share the
// table. The interface's name is not enough, since every container has an eth0.
func isForeign(interfaceName string, gid netip.Addr) bool {
	interfaces, err := net.Interfaces()
	at := slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Name == interfaceName })
	if at < 0 {
		return err == nil
	}
	if !gid.Is4In6() && gid.IsLinkLocalUnicast() {
		return false // it comes from the MAC address, and the interface need not have it
	}
	addresses, err := interfaces[at].Addrs()
	return err == nil && !slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, ok := address.(*net.IPNet)
		return ok && prefix.IP.Equal(gid.AsSlice())
	})
}
