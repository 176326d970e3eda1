package layers_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArchitectureNamesOnlyWhatExists(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	require.NoError(t, err)
	paths := regexp.MustCompile("`([a-z0-9]+/[a-z0-9_/.*]*)`").FindAllSubmatch(page, -1)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		found, err := filepath.Glob(filepath.Join("../..", string(path[1])))
		require.NoError(t, err)
		assert.NotEmpty(t, found, "%s", path[1])
	}
}
