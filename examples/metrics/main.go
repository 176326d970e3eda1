// Metrics is an HTTP server on every transport, which exports rdmaconn's metrics
// with Prometheus' client, and lists its connections.
//
//	go run ./examples/metrics -listen 127.0.0.1:9471
//	curl 127.0.0.1:9471/metrics
//	rconn status 127.0.0.1:9471
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rdmaconn/rdmaconn/listener"
	_ "github.com/rdmaconn/rdmaconn/rconndebug" // serves /debug/rconn
	"github.com/rdmaconn/rdmaconn/rconnprom"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9471", "serve /metrics on this `address`")
	flag.Parse()

	prometheus.MustRegister(rconnprom.NewCollector())
	http.Handle("/metrics", promhttp.Handler())

	l, err := listener.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s/metrics", l.Addr())
	server := http.Server{ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(l))
}
