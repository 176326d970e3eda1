package rconn_test

import (
	"encoding/json"
	"flag"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestTransportsFromAFlag(t *testing.T) {
	var config rconn.Config
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Var((*rconn.TransportList)(&config.Transports), "transports", "")
	require.NoError(t, flags.Parse([]string{"-transports", `"SHM, Tcp,"`}))
	require.ErrorContains(t, flags.Parse([]string{"-transports", "roce"}), `unknown transport "roce"; the known ones are [rdma iwarp shm quic tcp]`)
	assert.Equal(t, []rconn.Transport{rconn.SHM, rconn.TCP}, config.Transports)
	require.NoError(t, flags.Parse([]string{"-transports", " "}))
	assert.Empty(t, config.Transports)
}

func TestTransportsFromJSON(t *testing.T) {
	for text, want := range map[string]string{
		`"RDMA; tcp"`: `"rdma,tcp"`, `[" Quic ", "tcp"]`: `"quic,tcp"`, `[]`: `""`, `""`: `""`, `null`: `"shm"`,
	} {
		list := rconn.TransportList{rconn.SHM}
		require.NoError(t, json.Unmarshal([]byte(text), &list))
		written, err := json.Marshal(list)
		require.NoError(t, err)
		assert.Equal(t, want, string(written))
	}
	for _, text := range []string{`7`, `[7]`, `["udp"]`, `","`, `{}`} {
		assert.ErrorContains(t, json.Unmarshal([]byte(text), new(rconn.TransportList)), "[rdma iwarp shm quic tcp]", text)
	}
}
