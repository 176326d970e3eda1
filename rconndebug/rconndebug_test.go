package rconndebug_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
	_ "github.com/rdmaconn/rdmaconn/rconndebug"
)

func TestImportServesTheList(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	conn, err := rconn.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()

	const plain, json = "text/plain; charset=utf-8", "application/json"
	local := regexp.QuoteMeta(conn.LocalAddr().String())
	table, array := `^Netid .*\ntcp +ESTAB +0 +`+local, `^\[\n{"local":"`+local+`".*"fallback":{"cause":.*\n\]\n$`
	for _, c := range []struct {
		method, query, accept string
		status                int
		contentType, body     string
	}{
		{"GET", "", "", http.StatusOK, plain, table},
		{"GET", "", "text/html,*/*", http.StatusOK, plain, table},
		{"GET", "?format=text", json, http.StatusOK, plain, table},
		{"GET", "?format=JSON", "", http.StatusOK, json, array},
		{"GET", "", json, http.StatusOK, json, array},
		{"GET", "?format=%1B", "", http.StatusBadRequest, plain, `^format is "\\x1b"; it must be text or json`},
		{"POST", "", "", http.StatusMethodNotAllowed, plain, "GET"},
	} {
		request, page := httptest.NewRequest(c.method, "/debug/rconn"+c.query, nil), httptest.NewRecorder()
		request.Header.Set("Accept", c.accept)
		http.DefaultServeMux.ServeHTTP(page, request)
		assert.Equal(t, c.status, page.Code, c)
		assert.Equal(t, c.contentType, page.Header().Get("Content-Type"), c)
		assert.Equal(t, "nosniff", page.Header().Get("X-Content-Type-Options"), c)
		assert.Regexp(t, c.body, page.Body.String(), c)
	}
}
