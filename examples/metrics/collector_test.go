package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestEachFieldReachesItsSeries(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector(func() rconn.Metrics {
		return rconn.Metrics{
			Routes: []rconn.RouteMetrics{{
				Transport: rconn.RDMA, Device: "rxe0", Open: 1, Connections: 2,
				Counters: rconn.Counters{
					BytesSent: 3, BytesReceived: 4, InlineSends: 5, RDMAWrites: 6, Doorbells: 7, CreditStall: 8 * time.Millisecond,
				},
			}},
			PinnedBytes: 9,
			Fallbacks:   map[fallback.Cause]uint64{fallback.Memlock: 10},
			Failovers:   11,
			Failbacks:   12,
		}
	}))
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))

	const route = `{device="rxe0",transport="rdma"} `
	for _, line := range []string{
		"open_connections" + route + "1", "connections_total" + route + "2",
		"sent_bytes_total" + route + "3", "received_bytes_total" + route + "4",
		"inline_sends_total" + route + "5", "rdma_writes_total" + route + "6",
		"doorbells_total" + route + "7", "credit_stall_seconds_total" + route + "0.008",
		"pinned_bytes 9", `fallbacks_total{cause="memlock"} 10`, "failovers_total 11", "failbacks_total 12",
	} {
		assert.Contains(t, page.Body.String(), "\nrconn_"+line+"\n")
	}
}
