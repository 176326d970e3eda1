package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// ran takes a run's output with | for a line feed, and ^ for the marker.
func ran(output string) results {
	var exit error
	if !strings.Contains(output, "^PASS|") || strings.Contains(output, "leak") {
		exit = errors.New("exit status 1")
	}
	return parseResults(strings.NewReplacer("|", "\n", "^", marker).Replace(output), exit)
}

func TestCompare(t *testing.T) {
	const (
		aPasses = "^=== RUN   TestA|^--- PASS: TestA (0.00s)|"
		bPasses = "^=== RUN   TestB/h1|^--- PASS: TestB/h1 (0.00s)|"
		bFails  = "^=== RUN   TestB/h1|    wrong byte|^--- FAIL: TestB/h1 (0.00s)|"
		bSkips  = "^=== RUN   TestB/h1|^--- SKIP: TestB/h1 (0.00s)|"
		good    = aPasses + bPasses + "^PASS|"
		bad     = aPasses + bFails + "^FAIL|"
		short   = aPasses + "^PASS|"
	)
	for name, c := range map[string]struct{ control, ours, exception, complaint string }{
		"the same":                  {control: good, ours: good},
		"both fail":                 {control: bad, ours: bad},
		"an exception":              {control: good, ours: short, exception: "TestB"},
		"another's exception":       {control: good, ours: short, exception: "Test", complaint: "TestB/h1: did not run"},
		"a failure":                 {control: good, ours: bad, complaint: "TestB/h1: FAIL\n    wrong byte"},
		"a failure in one round":    {control: good, ours: aPasses + bFails + bPasses + "^FAIL|", complaint: "TestB/h1: FAIL"},
		"a skip":                    {control: good, ours: aPasses + bSkips + "^PASS|", complaint: "TestB/h1: SKIP"},
		"a test that prints a pass": {control: good, ours: aPasses + "--- PASS: TestB/h1 (0.00s)|^PASS|", complaint: "did not run"},
		"a crash":                   {control: good, ours: aPasses + "panic: oh dear|", complaint: "oh dear"},
		"a leak at the end":         {control: good, ours: good + "a leak|", complaint: "a leak"},
		"the control crashes":       {control: aPasses + "panic: oh dear|", ours: good, complaint: "the control broke off"},
		"no test":                   {control: "^PASS|", ours: "^PASS|", complaint: "no test passed"},
	} {
		t.Run(name, func(t *testing.T) {
			err := compare(ran(c.control), ran(c.ours), []exception{{test: c.exception}})
			if c.complaint == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.complaint)
			}
		})
	}
}

func TestEveryConnectionMustBeOnTheTransport(t *testing.T) {
	const record = "dialled shm\naccepted shm\ndialled shm\n"
	dialled, err := countConnections(record, rconn.SHM)
	require.NoError(t, err)
	assert.Equal(t, 2, dialled)

	_, err = countConnections(record+"dialled tcp no-shm\n", rconn.SHM)
	require.ErrorContains(t, err, "dialled tcp no-shm:1")
	_, err = countConnections("", rconn.SHM)
	require.ErrorContains(t, err, "no connection was dialled on shm")
}
