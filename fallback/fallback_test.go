package fallback

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReasonText(t *testing.T) {
	detail := errors.New("detail")
	reason := &Reason{Cause: NoDevice, Err: detail}
	require.EqualError(t, reason, "this host has no RDMA device (detail)")
	require.ErrorIs(t, reason, detail)
	assert.Contains(t, reason.Cause.Advice(), "rdma link add")
	assert.EqualError(t, &Reason{Cause: "from-a-later-release"}, "from-a-later-release")
}
