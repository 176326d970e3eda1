//go:build linux && amd64

package bridge

import (
	"debug/elf"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/verbs"
)

const libraryName = "/libibverbs.so.1"

// firstVariable names a directory in which the process looks for libraries before any other.
const firstVariable = "RCONN_BRIDGE_TEST_FIRST"

func TestABadLibraryIsRefusedUntilItIsReplaced(t *testing.T) {
	k, first := newKernel(t, e810), os.Getenv(firstVariable)
	if first == "" { // a library stays loaded, so this takes a process of its own
		first = t.TempDir()
		child := self("-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(child.Env, firstVariable+"="+first, "LD_LIBRARY_PATH="+first+":"+rdmaCore.LibraryDir())
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		return
	}
	refuse := func(want error, text string) {
		left := leftBy(t, func() {
			_, err := k.open()
			require.ErrorIs(t, err, want)
			require.ErrorContains(t, err, text)
		})
		left.CBytes = 0 // the loader keeps its last error, and its lists
		assert.Zero(t, left)
		assert.NotContains(t, mappings(t), "libibverbs")
	}
	require.NoError(t, os.WriteFile(first+libraryName, []byte("no library"), 0o644))
	refuse(verbs.ErrNoLibrary, first+libraryName)

	require.NoError(t, compile(first+libraryName, version27(t)))
	refuse(verbs.ErrOldLibrary, "ibv_reg_mr_iova2")

	require.NoError(t, os.Remove(first+libraryName))
	newRig(t, e810)
}

// version27 is the source of a library with the symbols of that rdma-core. None of them may be called.
func version27(t *testing.T) []byte {
	library, err := elf.Open(rdmaCore.LibraryDir() + libraryName)
	require.NoError(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	require.NoError(t, err)

	const lastMinor = 7 // IBVERBS_1.8 came with rdma-core 28
	source, seen := []byte("#include <stdlib.h>\n"), map[string]bool{}
	for _, symbol := range symbols {
		var minor int
		_, err := fmt.Sscanf(symbol.Version, "IBVERBS_1.%d", &minor)
		if err == nil && minor <= lastMinor && strings.HasPrefix(symbol.Name, "ibv_") && !seen[symbol.Name] {
			seen[symbol.Name] = true
			source = fmt.Appendf(source, "void %s(void) { abort(); }\n", symbol.Name)
		}
	}
	return source
}
