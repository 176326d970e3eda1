package main

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/trace"
)

func TestTraceLines(t *testing.T) {
	var out strings.Builder
	for _, event := range []trace.Event{
		{
			Step: trace.Rejected, Connection: 3, Elapsed: time.Second, Delta: 1234567, PID: 42, Process: "a\x1b[2J",
			Local: netip.MustParseAddrPort("192.0.2.1:5"), Remote: netip.MustParseAddrPort("192.0.2.2:6"),
			Device: "rxe0", QP: 17, Reason: "why", Code: 28, PrivateData: []byte("go\naway\xff\x00\x00"),
		},
		{Step: trace.Listening, Connection: 4, Process: "nfsd", Local: netip.MustParseAddrPort("[::]:7"), Remote: netip.MustParseAddrPort("[::]:0")},
		{Step: trace.Lost, Lost: 9},
	} {
		require.NoError(t, (&printer{out: &out}).print(newTraceEvent(event)))
	}
	assert.Equal(t, `00:00:00.000000    #3    +1.23ms  a\x1b[2J[42]            rejected         192.0.2.1:5 peer 192.0.2.2:6 rxe0 qp 17 - why (28) data "go\naway\xff"
00:00:00.000000    #4             nfsd[kernel]         listening        [::]:7
00:00:00.000000     -             -                    lost             9 events; a larger -buffer would help
`, out.String())
}
