package testbed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Kernel is a series of Debian kernels.
type Kernel string

// The kernels that the test bed boots.
const (
	Linux612 Kernel = "6.12"
	Linux61  Kernel = "6.1"
)

var metapackages = map[Kernel]string{
	Linux612: "linux-image-6.12-amd64",
	Linux61:  "linux-image-amd64",
}

// ParseKernel returns the kernel series with the given name.
func ParseKernel(name string) (Kernel, error) {
	if _, ok := metapackages[Kernel(name)]; !ok {
		return "", fmt.Errorf("unknown kernel %q: use %s or %s", name, Linux612, Linux61)
	}
	return Kernel(name), nil
}

// modules are loaded at boot. rxe asks for its checksum by name when a device
// is made, so no dependency brings crc32_generic in.
var modules = []string{
	"virtio_pci", "9pnet_virtio", "9p", "dummy", "crc32_generic", "rdma_rxe", "rdma_ucm",
	"virtio_net", "veth", "8021q", // links
	"sch_netem", "sch_ingress", "cls_u32", "act_gact", // faults
	"crc32c_generic", "libcrc32c", // for siw
}

// An image is a cached directory that holds a kernel and its modules.
type image string

func (i image) kernel() string  { return filepath.Join(string(i), "vmlinuz") }
func (i image) modules() string { return filepath.Join(string(i), "modules") }

// cachedImage returns the image of a kernel, which it builds on first use.
func cachedImage(ctx context.Context, kernel Kernel) (image, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "rdmaconn")
	contents := strings.Join(modules, " ")
	if kernel.HasSIW() {
		contents += " siw"
	}
	recipe := sha256.Sum256([]byte(contents))
	dir := filepath.Join(cache, fmt.Sprintf("linux-%s-%x", kernel, recipe[:4]))
	if _, err := os.Stat(dir); err == nil {
		return image(dir), nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	tree, err := unpackKernel(ctx, kernel, work)
	if err != nil {
		return "", err
	}
	draft := image(filepath.Join(work, "image"))
	if err := draft.fill(ctx, tree); err != nil {
		return "", err
	}
	if kernel.HasSIW() {
		if err := draft.addSIW(ctx, kernel, tree); err != nil {
			return "", err
		}
	}
	// The rename is atomic, so an interrupted build leaves no half of an image.
	if err := os.Rename(string(draft), dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return image(dir), nil
}

var kernelDependency = regexp.MustCompile(`Depends: (linux-image-\S+)`)

// unpackKernel unpacks a kernel's package under work, without installing it.
func unpackKernel(ctx context.Context, kernel Kernel, work string) (tree string, err error) {
	download := func() (string, error) {
		out, err := tool(ctx, "", "apt-cache", "depends", metapackages[kernel])
		if err != nil {
			return "", err
		}
		match := kernelDependency.FindStringSubmatch(out)
		if match == nil {
			return "", fmt.Errorf("%s names no kernel package", metapackages[kernel])
		}
		if _, err := tool(ctx, work, "apt-get", "download", match[1]); err != nil {
			return "", err
		}
		return onlyMatch(filepath.Join(work, "*.deb"))
	}
	deb, err := download()
	if err != nil {
		// The package lists are absent, or name a kernel that is no longer served.
		if err := aptGet(ctx, "update"); err != nil {
			return "", err
		}
		if deb, err = download(); err != nil {
			return "", err
		}
	}
	tree = filepath.Join(work, "tree")
	_, err = tool(ctx, "", "dpkg-deb", "--extract", deb, tree)
	return tree, err
}

// fill takes the kernel and the modules that we need from an unpacked package.
func (i image) fill(ctx context.Context, tree string) error {
	if err := os.MkdirAll(i.modules(), 0o755); err != nil {
		return err
	}
	vmlinuz, err := onlyMatch(filepath.Join(tree, "boot", "vmlinuz-*"))
	if err != nil {
		return err
	}
	if err := os.Rename(vmlinuz, i.kernel()); err != nil {
		return err
	}
	release := strings.TrimPrefix(filepath.Base(vmlinuz), "vmlinuz-")
	files, err := moduleFiles(ctx, tree, release)
	if err != nil {
		return err
	}
	for order, file := range files {
		// With --force, xz passes through a module that is not compressed.
		code, err := tool(ctx, "", "xz", "--decompress", "--stdout", "--force", file)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%02d-%s", order, strings.TrimSuffix(filepath.Base(file), ".xz"))
		if err := os.WriteFile(filepath.Join(i.modules(), name), []byte(code), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// moduleFiles lists our modules and their dependencies in loading order.
func moduleFiles(ctx context.Context, tree, release string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(tree, "lib", "modules")); err != nil {
		tree = filepath.Join(tree, "usr")
	}
	if _, err := tool(ctx, "", "depmod", "--basedir", tree, release); err != nil {
		return nil, err
	}
	plan, err := tool(ctx, "", append([]string{
		"modprobe", "--dirname", tree, "--set-version", release, "--show-depends", "--all",
	}, modules...)...)
	if err != nil {
		return nil, err
	}
	var files []string
	for line := range strings.Lines(plan) {
		step := strings.Fields(line)
		if len(step) >= 2 && step[0] == "insmod" && !slices.Contains(files, step[1]) {
			files = append(files, step[1])
		}
	}
	return files, nil
}

func onlyMatch(pattern string) (string, error) {
	matches, err := filepath.Glob(pattern)
	if err != nil {
		return "", err
	}
	if len(matches) != 1 {
		return "", fmt.Errorf("%d files match %s, expected one", len(matches), pattern)
	}
	return matches[0], nil
}
