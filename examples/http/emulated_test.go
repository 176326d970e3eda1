package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEmulatedRunsAreLabelled(t *testing.T) {
	var report strings.Builder
	require.NoError(t, runEmulated(t.Context(), &report))
	assert.Contains(t, report.String(), "transport: rdma (emulated mlx4)\n")
	assert.Contains(t, report.String(), "transport: rdma (emulated qlnxr)\n")
	assert.Equal(t, 2*len(rounds), strings.Count(report.String(), "all bytes correct"))
}
