package testbed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An image is a cached directory that holds a kernel and its modules.
type image string

func (i image) kernel() string  { return filepath.Join(string(i), "vmlinuz") }
func (i image) modules() string { return filepath.Join(string(i), "modules") }

func cacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "rdmaconn")
	return cache, os.MkdirAll(cache, 0o755)
}

// cachedImage returns the image of a kernel, which it builds on first use.
func cachedImage(ctx context.Context, kernel Kernel, smc bool) (image, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	modules, siw := kernel.modules(), kernel.HasSIW() && !smc
	if smc {
		modules = append(modules, "smc")
	}
	contents := strings.Join(modules, " ")
	if siw {
		contents += " siw " + pauseParameter + pauseStatement
	}
	recipe := sha256.Sum256([]byte(contents))
	dir := filepath.Join(cache, fmt.Sprintf("linux-%s-%x", kernel, recipe[:4]))
	if _, err := os.Stat(dir); err == nil {
		return image(dir), nil
	}

	work, err := os.MkdirTemp(cache, "work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	metapackage, suites := kernel.origin()
	debian, err := openArchive(ctx, filepath.Join(work, "apt"), suites)
	if err != nil {
		return "", err
	}
	tree := filepath.Join(work, "tree")
	if err := unpackKernel(ctx, debian, metapackage, tree); err != nil {
		return "", err
	}
	draft := image(filepath.Join(work, "image"))
	if err := draft.fill(ctx, tree, modules); err != nil {
		return "", err
	}
	if siw {
		if err := draft.addSIW(ctx, debian, kernel, tree); err != nil {
			return "", err
		}
	}
	// The rename is atomic, so an interrupted build leaves no half of an image.
	if err := os.Rename(string(draft), dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return image(dir), nil
}

// unpackKernel unpacks the image that a metapackage names. A newer one has its
// files in other packages.
func unpackKernel(ctx context.Context, from archive, metapackage, tree string) error {
	images, err := from.dependencies(ctx, metapackage, "linux-image-")
	if err != nil {
		return err
	}
	if len(images) != 1 {
		return fmt.Errorf("%s names the kernel packages %q, expected one", metapackage, images)
	}
	parts, err := from.dependencies(ctx, images[0], "linux-base-|linux-binary-|linux-modules-")
	if err != nil {
		return err
	}
	return from.unpack(ctx, tree, append(images, parts...)...)
}

// fill takes the kernel and the modules that we need from an unpacked package.
func (i image) fill(ctx context.Context, tree string, modules []string) error {
	if err := os.MkdirAll(i.modules(), 0o755); err != nil {
		return err
	}
	root := tree
	if _, err := os.Stat(filepath.Join(tree, "lib", "modules")); err != nil {
		root = filepath.Join(tree, "usr")
	}
	moduleDir, err := onlyMatch(filepath.Join(root, "lib", "modules", "*"))
	if err != nil {
		return err
	}
	release := filepath.Base(moduleDir)
	vmlinuz := filepath.Join(moduleDir, "vmlinuz")
	if info, err := os.Lstat(vmlinuz); err != nil || !info.Mode().IsRegular() {
		vmlinuz = filepath.Join(tree, "boot", "vmlinuz-"+release)
	}
	if err := os.Rename(vmlinuz, i.kernel()); err != nil {
		return err
	}
	files, err := moduleFiles(ctx, root, release, modules)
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
func moduleFiles(ctx context.Context, tree, release string, modules []string) ([]string, error) {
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
