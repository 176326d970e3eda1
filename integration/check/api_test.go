package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyBreaksThatTheChangelogNamesPass(t *testing.T) {
	const (
		changelog = "`verbs.QP.Established`, `Host.Kernel`, `mlx4.Backend` and `verbs.Segment.Key` are gone. `Listen` is faster."
		old, now  = module + "/internal/driver.", module + "/internal/device/driver."
	)
	for _, c := range []struct {
		pkg, change string
		passes      bool
	}{
		{"verbs", "(*QP).Established: removed", true},
		{"verbs", "Host.Kernel: removed", true},
		{"mlx4", "Backend: removed", true},
		{aliased, "Segment.Key: removed", true},
		{"verbs", "Flushed: changed from " + old + "Status to " + now + "Status", true},
		{"verbs", "(*QP).Number: changed from func() QPNumber to func() QPNumber", true},

		{"verbs", "(*QP).Close: removed", false},
		{"mlx5", "Backend: removed", false},
		{"listener", "Listen: removed", false},
		{"verbs", "Flushed: changed from " + old + "Status to " + now + "Kind", false},
		{"verbs", "GRHSize: value changed from 40 to 48", false},
	} {
		line := "- " + c.change + "\n"
		assert.Equal(t, c.passes, unannounced(c.pkg, line, changelog) == "", "%s %s", c.pkg, c.change)
	}
}
