package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconndebug"
)

func TestStatusURLsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"6060":                          "http://localhost:6060/debug/rconn?format=json",
		":6060":                         "http://localhost:6060/debug/rconn?format=json",
		` "db1:6060" `:                  "http://db1:6060/debug/rconn?format=json",
		"db1":                           "http://db1/debug/rconn?format=json",
		"[::1]:6060/":                   "http://[::1]:6060/debug/rconn?format=json",
		"HTTP://db1:6060/debug/rconn/":  "http://db1:6060/debug/rconn?format=json",
		"https://a:b@db1/x?format=text": "https://a:b@db1/x?format=json",
	} {
		page, err := statusURL(typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, page.String())
	}
	for _, typed := range []string{"", "ftp://db1", "db1:port", "70000", ":0", "10.0.0.256:80", "db 1:80", "http://", "a:secret@db1:x", "::1"} {
		_, err := statusURL(typed)
		require.Equal(t, statusUsage, statusOf(err), typed)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestStatusListsAProgramsConnections(t *testing.T) {
	l, err := (&listener.Config{Transports: []rconn.Transport{rconn.QUIC}}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: rconndebug.Handler()}}
	server.Start()
	defer server.Close()
	address := regexp.QuoteMeta(l.Addr().String())

	result, stdout, stderr := execute(t, "status", l.Addr().String(), "-transports", "quic")
	require.Equal(t, statusOK, result, stderr)
	assert.Regexp(t, `(?s)^Netid +State .*\nquic +ESTAB +0 +`+address+` +127`, stdout)
	result, stdout, stderr = execute(t, "status", "-json", "-transports", "quic", server.URL)
	require.Equal(t, statusOK, result, stderr)
	assert.Regexp(t, `(?m)^{"event":"connection","local":"`+address+`",.*"transport":"quic".*}$`, stdout)
}

func TestStatusDoesNotTrustTheServer(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/page":     "<html>",
		"/escapes/": `[{"transport":"\u001b[2J","local":"[::1%\u001b]:1","fallback":{"cause":"\n","text":"\u009b","advice":"\u202e"}}]`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	mux.Handle("/away", http.RedirectHandler(elsewhere.URL, http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.HandleFunc("/locked", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	mux.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "[")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	for path, want := range map[string]string{
		"": "not found; does the program serve", "/page": "no list of connections", "/locked": "403 Forbidden",
		"/away": "not followed", "/loop": "not followed",
	} {
		result, stdout, stderr := execute(t, "status", server.URL+path)
		assert.Equal(t, statusFailed, result, path)
		assert.Empty(t, stdout, path)
		assert.Contains(t, stderr, want)
	}
	_, _, stderr := execute(t, "status", "-timeout", "50ms", server.URL+"/slow")
	assert.Contains(t, stderr, "no whole answer within 50ms")
	for _, format := range []string{"-json=false", "-json"} {
		result, stdout, stderr := execute(t, "status", format, server.URL+"/escapes")
		require.Equal(t, statusOK, result, stderr)
		assert.Regexp(t, `^[ -~\n]+\[2J[ -~\n]+$`, stdout)
	}
}
