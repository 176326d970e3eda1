package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An archive is some of Debian's suites, on the mirror that the host uses. It has
// package lists of its own, so it needs no privilege and leaves the host's apt as
// it is.
type archive struct{ dir string }

// openArchive fetches the lists into dir. Suites that end in -security are served apart.
func openArchive(ctx context.Context, dir string, suites []string) (archive, error) {
	a := archive{dir}
	var sources strings.Builder
	for _, suite := range suites {
		hostSuite := "bookworm"
		if strings.HasSuffix(suite, "-security") {
			hostSuite += "-security"
		}
		mirror, err := mirrorOf(ctx, hostSuite)
		if err != nil {
			return a, err
		}
		fmt.Fprintf(&sources, "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n", mirror, suite)
	}
	if err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755),
		os.MkdirAll(filepath.Join(dir, "archives", "partial"), 0o755),
		os.WriteFile(filepath.Join(dir, "sources.list"), []byte(sources.String()), 0o644),
		os.WriteFile(filepath.Join(dir, "status"), nil, 0o644),
	); err != nil {
		return a, err
	}
	_, err := a.run(ctx, "apt-get", "update", "--error-on=any")
	return a, err
}

// mirrorOf reads the host's sources, and needs none of its lists.
func mirrorOf(ctx context.Context, suite string) (string, error) {
	mirrors, err := tool(ctx, "", "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)",
		"Identifier: Packages", "Component: main", "Release: "+suite)
	if err != nil {
		return "", err
	}
	for mirror := range strings.FieldsSeq(mirrors) {
		return mirror, nil
	}
	return "", fmt.Errorf("apt has no source for %s", suite)
}

// run runs one of apt's programs, to which no package is installed.
func (a archive) run(ctx context.Context, program string, args ...string) (string, error) {
	command := []string{"env", "LC_ALL=C", program}
	for _, option := range []string{
		"Dir::Etc::SourceList=" + filepath.Join(a.dir, "sources.list"), "Dir::Etc::SourceParts=/dev/null",
		"Dir::State::Lists=" + filepath.Join(a.dir, "lists"), "Dir::State::Status=" + filepath.Join(a.dir, "status"),
		"Dir::Cache=" + a.dir, "Dir::Cache::pkgcache=pkgcache.bin", "Dir::Cache::srcpkgcache=srcpkgcache.bin",
		"Acquire::Languages=none", "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false",
	} {
		command = append(command, "--option", option)
	}
	return tool(ctx, a.dir, append(command, args...)...)
}

// dependencies lists those of a package's dependencies whose names start with a match of prefix.
func (a archive) dependencies(ctx context.Context, name, prefix string) (names []string, err error) {
	out, err := a.run(ctx, "apt-cache", "depends", name)
	for _, match := range regexp.MustCompile(`Depends: ((?:`+prefix+`)\S*)`).FindAllStringSubmatch(out, -1) {
		names = append(names, match[1])
	}
	return slices.Compact(names), err
}

func (a archive) download(ctx context.Context, name string) (deb string, err error) {
	if _, err := a.run(ctx, "apt-get", "download", name); err != nil {
		return "", err
	}
	return onlyMatch(filepath.Join(a.dir, name+"_*.deb"))
}

// unpack puts the packages' files under tree, without installing them.
func (a archive) unpack(ctx context.Context, tree string, names ...string) error {
	for _, name := range names {
		deb, err := a.download(ctx, name)
		if err != nil {
			return err
		}
		if _, err := tool(ctx, "", "dpkg-deb", "--extract", deb, tree); err != nil {
			return err
		}
	}
	return nil
}
