package rconndebug_test

import (
	"log"
	"net/http"

	"github.com/rdmaconn/rdmaconn/rconndebug"
)

// `rconn status localhost:6060` then prints the program's connections.
func ExampleHandler() {
	admin := http.NewServeMux()
	admin.Handle("/debug/rconn", rconndebug.Handler())
	log.Fatal(http.ListenAndServe("localhost:6060", admin))
}
