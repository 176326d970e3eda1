package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTally(t *testing.T) {
	passed, said, err := tally("=== RUN   TestA\n--- PASS: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)\nPASS\n")
	require.NoError(t, err)
	assert.Equal(t, 2, passed)
	assert.Equal(t, "PASS\n", said)

	_, said, err = tally("    a_test.go:1: no compiler\n--- PASS: TestA (0.00s)\n    --- SKIP: TestA/b (0.00s)\nPASS\n")
	require.ErrorContains(t, err, "TestA/b")
	assert.Contains(t, said, "no compiler")

	_, _, err = tally("testing: warning: no tests to run\nPASS\n")
	require.ErrorContains(t, err, "no test passed")
}

func TestRequiredTestCannotGoMissing(t *testing.T) {
	const output = "--- PASS: TestAB (0.00s)\n    --- PASS: TestAB/c (0.00s)\n"
	require.NoError(t, requirePassed(output, []string{"TestAB", "TestAB/c"}))
	require.EqualError(t, requirePassed(output, []string{"TestA", "TestAB/c"}), "TestA did not run")
}
