package main

import (
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func TestMovesAreReported(t *testing.T) {
	for json, want := range map[bool]string{
		false: `^connections with 192.0.2.1:7 have moved to tcp: .*stalled.*\nconnections with 192.0.2.1:7 are back on rdma\n$`,
		true:  `^{"event":"failover","address":"192.0.2.1:7","reason":{"cause":"path-failed".*\n{"event":"failback","address":"192.0.2.1:7"}\n$`,
	} {
		var out strings.Builder
		library := transport.Options{Logger: slog.New(libraryLog{reports: &printer{json: json, out: &out}})}
		peer := netip.MustParseAddrPort("192.0.2.1:7")
		library.RecordMove(peer, &fallback.Reason{Cause: fallback.PathFailed, Err: errors.New("stalled")})
		library.RecordMove(peer, nil)
		assert.Regexp(t, want, out.String())
	}
}
