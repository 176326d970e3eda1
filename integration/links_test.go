package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Only tests and examples need these.
var onlyForTests = regexp.MustCompile(`(?m)^(testing|google\.golang\.org/|github\.com/(stretchr|redis|jackc|prometheus)/).*`)

func TestProgramsLinkNothingThatOnlyTestsNeed(t *testing.T) {
	linked := func(args ...string) []string {
		return onlyForTests.FindAllString(run(t, "go list -deps "+strings.Join(args, " ")), -1)
	}
	assert.Empty(t, linked("../rconn", "../listener", "../fallback", "../rconntest", "../cmd/rconn"))
	assert.Subset(t, linked("-test", "../examples/grpc"),
		[]string{"google.golang.org/grpc", "github.com/stretchr/testify/require"}, "this test would see neither")
	assert.Contains(t, linked("../examples/metrics"), "github.com/prometheus/client_golang/prometheus")
}
