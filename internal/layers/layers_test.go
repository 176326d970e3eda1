// Package layers_test holds the library's import order, which docs/architecture.md explains.
package layers_test

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/rdmaconn/rdmaconn/"
	// eachTransport is one layer, so transports cannot import each other.
	eachTransport = "internal/transport/*"
)

// layers has the highest first. A package imports only from the lines below its own.
// The entries are patterns, as in path.Match.
var layers = [][]string{
	{"cmd/rconn"},
	{"cmd/rconn/internal/*"},
	{"internal/testutil/familytest"},
	{"internal/testutil/*", "rconntest", "trace"},
	{"internal/emulator/*"},
	{"internal/emulator"},
	{"rconndebug"},
	{"listener", "internal/conntable"},
	{"rconn"},
	{"internal/dial", "internal/transports"},
	{eachTransport},
	{"internal/transport"},
	{"internal/logging"},
	{"fallback"},
	{"internal/netconn"},
	{"internal/secure"},
	{"internal/control", "internal/resume"},
	{"internal/qpstream", "internal/trunk"},
	{"internal/socket", "internal/poller", "internal/counters"},
	{"internal/rsocket"},
	{"cm"},
	{"verbs"},
	{"mlx4", "mlx5", "mthca", "qlnxr", "rxe", "siw", "ibverbs"},
	{"internal/device/mlx"},
	{"internal/device/driver", "internal/device/iwcm", "internal/device/mmio"},
	{"internal/kernel/uverbs"},
	{"internal/kernel/netns", "internal/kernel/nldev", "internal/printable"},
}

// blindToTransports reach the transports only through the interface and the table.
var blindToTransports = []string{"listener", "rconn", "internal/dial"}

func TestImportsGoDown(t *testing.T) {
	imports := readImports(t, os.DirFS("../.."))
	require.Contains(t, imports["rconn"], "internal/transports", "the source was not found")
	for pkg, imported := range imports {
		assert.Empty(t, violations(pkg, imported))
	}
}

func TestViolationsAreFound(t *testing.T) {
	for _, c := range []struct{ pkg, imported, want string }{
		{"internal/unheard", "verbs", "is in no layer"},
		{"verbs", "cm", "not from a lower layer"},
		{"internal/transport/shm", "internal/transport/rdma", "not from a lower layer"},
		{"rconn", "internal/transport/tcp", "names a transport"},
		{"listener", "internal/transport/quic", "names a transport"},
	} {
		found := violations(c.pkg, []string{c.imported})
		require.Len(t, found, 1, c)
		assert.Contains(t, found[0], c.want)
	}
}

func violations(pkg string, imports []string) (found []string) {
	own := layerOf(pkg)
	if own < 0 {
		return []string{pkg + " is in no layer"}
	}
	for _, imported := range imports {
		switch {
		case layerOf(imported) <= own:
			found = append(found, fmt.Sprintf("%s imports %s, which is not from a lower layer", pkg, imported))
		case slices.Contains(blindToTransports, pkg) && matches(eachTransport, imported):
			found = append(found, fmt.Sprintf("%s names a transport: it imports %s", pkg, imported))
		}
	}
	return found
}

// layerOf returns the first line that has the package, or -1.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, pkg) })
	})
}

func matches(pattern, pkg string) bool {
	matched, _ := path.Match(pattern, pkg) // a bad pattern leaves its packages in no layer
	return matched
}

// readImports returns what each package of the module imports from it, on any platform.
// It leaves out tests.
func readImports(t *testing.T, root fs.FS) map[string][]string {
	imports := map[string][]string{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && isOutsideModule(root, name):
			return fs.SkipDir
		case entry.IsDir(), path.Ext(name) != ".go", strings.HasSuffix(name, "_test.go"):
			return nil
		}
		pkg := path.Dir(name)
		all := append(imports[pkg], importsOfFile(t, root, name)...)
		slices.Sort(all)
		imports[pkg] = slices.Compact(all)
		return nil
	}))
	return imports
}

func isOutsideModule(root fs.FS, dir string) bool {
	_, err := fs.Stat(root, path.Join(dir, "go.mod"))
	name := path.Base(dir)
	return err == nil || name == "testdata" || name == "vendor" || name[0] == '.' || name[0] == '_'
}

func importsOfFile(t *testing.T, root fs.FS, name string) (imports []string) {
	source, err := fs.ReadFile(root, name)
	require.NoError(t, err)
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
	require.NoError(t, err)
	for _, spec := range file.Imports {
		imported, err := strconv.Unquote(spec.Path.Value)
		require.NoError(t, err)
		if pkg, ours := strings.CutPrefix(imported, module); ours {
			imports = append(imports, pkg)
		}
	}
	return imports
}
