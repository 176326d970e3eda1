package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnLoopbackItUsesTCPAndSaysWhy(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(echo))
	defer server.Close()
	var out strings.Builder
	require.NoError(t, runClient(t.Context(), &out, server.Listener.Addr().String()))
	assert.Contains(t, out.String(), "transport: tcp\nnot RDMA: ")
	assert.Equal(t, len(rounds), strings.Count(out.String(), "all bytes correct"))
}

func TestWrongBytesAreAnError(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	require.ErrorContains(t, exchange(t.Context(), server.Client(), server.URL, []byte("hello")), "other bytes")
}
