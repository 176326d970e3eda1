// Package rconndebug serves the list of a program's connections over HTTP, for a browser,
// curl or `rconn status`.
//
// As with net/http/pprof, to import it is to serve /debug/rconn on http.DefaultServeMux:
//
//	import _ "github.com/rdmaconn/rdmaconn/rconndebug"
//
// The list has the address of every peer, and asks for no password. Serve it only where you
// would serve pprof.
package rconndebug

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/conntable"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() { http.Handle(conntable.Path, Handler()) }

// Handler serves rconn.Connections at any path. That is a table in plain text, or an array in
// JSON for a request that has ?format=json or accepts application/json.
func Handler() http.Handler { return http.HandlerFunc(serve) }

func serve(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the list is read with GET", http.StatusMethodNotAllowed)
		return
	}
	inJSON, err := wantsJSON(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	contentType, write := "text/plain; charset=utf-8", conntable.WriteText
	if inJSON {
		contentType, write = "application/json", conntable.WriteJSON
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff") // a reason can have a peer's words
	w.Header().Set("Cache-Control", "no-store")
	_ = write(w, conntable.Rows(rconn.Connections())) // the client has gone
}

func wantsJSON(r *http.Request) (bool, error) {
	switch format := r.URL.Query().Get("format"); strings.ToLower(strings.Trim(format, `"' `)) {
	case "":
		return strings.Contains(strings.ToLower(r.Header.Get("Accept")), "application/json"), nil
	case "json":
		return true, nil
	case "text":
		return false, nil
	default:
		return false, fmt.Errorf("format is %q; it must be text or json", format)
	}
}
