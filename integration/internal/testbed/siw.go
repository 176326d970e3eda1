package testbed

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// HasSIW reports whether the kernel's guests have siw, Linux's software iWARP.
// Debian's kernels leave it out, and building it takes too long to do for each.
// The module is loaded, but there is no device until a job makes one.
func (k Kernel) HasSIW() bool { return k == Linux612 }

// SIWAcceptPause is the guest's file for a number of milliseconds, 0 at first. That
// is how long siw sleeps after it has sent its reply to a request, and before it
// starts to receive. A busy host has such a gap now and then.
const SIWAcceptPause = "/sys/module/siw/parameters/accept_pause_ms"

// These two add that parameter, which is our only change to the driver.
const (
	pauseParameter = `#include <linux/delay.h>
#include <linux/module.h>
static unsigned int accept_pause_ms;
module_param(accept_pause_ms, uint, 0644);
`
	pauseStatement = "\tif (accept_pause_ms)\n\t\tmsleep(accept_pause_ms);\n"
)

func addAcceptPause(source string) error {
	const afterReply = "\tif (wait_for_peer_rts) {\n"
	file := filepath.Join(source, "siw_cm.c")
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	before, after, found := strings.Cut(string(text), afterReply)
	if !found {
		return errors.New("siw_accept has changed, so there is no place for the pause")
	}
	return os.WriteFile(file, []byte(pauseParameter+before+pauseStatement+afterReply+after), 0o644)
}

// addSIW builds siw from Debian's source of the kernel that is unpacked in tree.
func (i image) addSIW(ctx context.Context, from archive, kernel Kernel, tree string) error {
	release, err := onlyMatch(filepath.Join(tree, "usr", "lib", "modules", "*"))
	if err != nil {
		if release, err = onlyMatch(filepath.Join(tree, "lib", "modules", "*")); err != nil {
			return err
		}
	}
	work := filepath.Join(filepath.Dir(tree), "siw")
	if err := os.Mkdir(work, 0o755); err != nil {
		return err
	}
	headers := "linux-headers-" + filepath.Base(release)
	parts, err := from.dependencies(ctx, headers, "linux-headers-|linux-kbuild-")
	if err != nil {
		return err
	}
	if err := from.unpack(ctx, work, append(parts, headers)...); err != nil {
		return err
	}
	source, err := unpackSIW(ctx, from, kernel, work)
	if err != nil {
		return err
	}
	if err := addAcceptPause(source); err != nil {
		return err
	}
	// The package's own Makefile looks for this one where it would be installed.
	common, err := onlyMatch(filepath.Join(work, "usr", "src", "linux-headers-*-common"))
	if err != nil {
		return err
	}
	if _, err := tool(ctx, common, "make", "--jobs", strconv.Itoa(runtime.NumCPU()),
		"O="+filepath.Join(work, "usr", "src", headers), "M="+source, "CONFIG_RDMA_SIW=m",
		"KCFLAGS=-g0", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"); err != nil {
		return err
	}
	return os.Rename(filepath.Join(source, "siw.ko"), filepath.Join(i.modules(), "99-siw.ko"))
}

// unpackSIW returns the driver's directory. The archive is sorted, so tar stops
// reading it there.
func unpackSIW(ctx context.Context, from archive, kernel Kernel, work string) (string, error) {
	name := "linux-source-" + string(kernel)
	deb, err := from.download(ctx, name)
	if err != nil {
		return "", err
	}
	const unpack = `dpkg-deb --fsys-tarfile "$0" | tar --extract --to-stdout "./usr/src/$1.tar.xz" |
		tar --extract --xz --occurrence "$2"`
	driver := name + "/drivers/infiniband/sw/siw"
	_, err = tool(ctx, work, "sh", "-c", unpack, deb, name, driver)
	return filepath.Join(work, driver), err
}
