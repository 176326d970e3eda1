package rconnprom

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func scrape(c prometheus.Collector) string {
	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(c)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

func TestEachFieldReachesItsSeries(t *testing.T) {
	page := scrape(collector(func() rconn.Metrics {
		return rconn.Metrics{
			Routes: []rconn.RouteMetrics{{
				Transport: rconn.RDMA, Device: "rxe0", Open: 1, Connections: 2,
				Counters: rconn.Counters{
					BytesSent: 3, BytesReceived: 4, InlineSends: 5, RDMAWrites: 6, Doorbells: 7, CreditStall: 8 * time.Millisecond,
				},
			}},
			PinnedBytes:   9,
			Fallbacks:     map[fallback.Cause]uint64{fallback.Memlock: 10},
			OpenFallbacks: map[fallback.Cause]int{fallback.PathFailed: 13},
			Failovers:     11,
			Failbacks:     12,
		}
	}))

	const route = `{device="rxe0",transport="rdma"} `
	for _, line := range []string{
		"open_connections" + route + "1", "connections_total" + route + "2",
		"sent_bytes_total" + route + "3", "received_bytes_total" + route + "4",
		"inline_sends_total" + route + "5", "rdma_writes_total" + route + "6",
		"doorbells_total" + route + "7", "credit_stall_seconds_total" + route + "0.008",
		"pinned_bytes 9", `fallbacks_total{cause="memlock"} 10`, "failovers_total 11", "failbacks_total 12",
		`open_fallback_connections{cause="path-failed"} 13`, `open_fallback_connections{cause="memlock"} 0`,
	} {
		assert.Contains(t, page, "\nrconn_"+line+"\n")
	}
}

func TestTheAlertsSeriesFollowsAConnection(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	alertsOn := regexp.MustCompile(`expr: (rconn_\w+)`).FindSubmatch(rules)
	require.NotNil(t, alertsOn)

	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	conn, err := rconn.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	series := "\n" + string(alertsOn[1]) + `{cause="` + string(fallback.ReasonOf(conn).Cause) + `"} `
	assert.Contains(t, scrape(NewCollector()), series+"1\n")
	require.NoError(t, conn.Close())
	assert.Contains(t, scrape(NewCollector()), series+"0\n")
}
