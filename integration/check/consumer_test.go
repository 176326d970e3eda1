package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheLibrarysOwnRequirementsAreJudged(t *testing.T) {
	const graph = "example.com/consumer " + module + "@v0.1.0\n" +
		module + "@v0.1.0 go@1.26.0\n" +
		module + "@v0.1.0 example.com/linked@v1.0.0\n" +
		"example.com/linked@v1.0.0 example.com/theirs@v1.0.0\n"
	needed := []string{"example.com/linked"}
	require.NoError(t, requiresOnly(graph, needed))
	require.ErrorContains(t, requiresOnly(graph+module+"@v0.1.0 example.com/heavy@v1.2.0\n", needed), "example.com/heavy@v1.2.0")
	require.ErrorContains(t, requiresOnly("example.com/consumer go@1.26.0\n", needed), "not in the consumer's module graph")
}
