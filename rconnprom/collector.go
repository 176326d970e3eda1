// Package rconnprom gives Prometheus the figures of rconn.ProcessMetrics.
//
//	prometheus.MustRegister(rconnprom.NewCollector())
//
// It is a module of its own, so that the library does not require Prometheus' client.
// The file alerts.yml beside it has a rule for connections that stay fallen back.
package rconnprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// NewCollector returns a collector of the whole process, so a registry takes only one.
func NewCollector() prometheus.Collector { return collector(rconn.ProcessMetrics) }

// A collector takes one snapshot for each scrape.
type collector func() rconn.Metrics

func byRoute(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("rconn_"+name, help, []string{"transport", "device"}, nil)
}

var (
	open        = byRoute("open_connections", "Connections that are open, or still delivering their last bytes.")
	connections = byRoute("connections_total", "Connections that were made.")
	sent        = byRoute("sent_bytes_total", "Payload handed to the device.")
	received    = byRoute("received_bytes_total", "Payload that has arrived.")
	inlineSends = byRoute("inline_sends_total", "Messages sent as inline SENDs.")
	rdmaWrites  = byRoute("rdma_writes_total", "Messages sent as RDMA writes.")
	doorbells   = byRoute("doorbells_total", "Batches of requests posted.")
	stalled     = byRoute("credit_stall_seconds_total", "Time that bytes waited for the peer to make room.")

	pinned     = prometheus.NewDesc("rconn_pinned_bytes", "Memory held against RLIMIT_MEMLOCK.", nil, nil)
	fallbacks  = prometheus.NewDesc("rconn_fallbacks_total", "Connections that fell back.", []string{"cause"}, nil)
	fallenBack = prometheus.NewDesc("rconn_open_fallback_connections", "Open connections that are not on their first choice of transport.", []string{"cause"}, nil)
	failovers  = prometheus.NewDesc("rconn_failovers_total", "Moves of a trunk from RDMA to TCP.", nil, nil)
	failbacks  = prometheus.NewDesc("rconn_failbacks_total", "Moves of a trunk back to RDMA.", nil, nil)
)

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		open, connections, sent, received, inlineSends, rdmaWrites, doorbells, stalled, pinned, fallbacks, fallenBack, failovers, failbacks,
	} {
		out <- desc
	}
}

func (snapshot collector) Collect(out chan<- prometheus.Metric) {
	metrics := snapshot()
	out <- prometheus.MustNewConstMetric(pinned, prometheus.GaugeValue, float64(metrics.PinnedBytes))
	out <- prometheus.MustNewConstMetric(failovers, prometheus.CounterValue, float64(metrics.Failovers))
	out <- prometheus.MustNewConstMetric(failbacks, prometheus.CounterValue, float64(metrics.Failbacks))
	for cause, count := range metrics.Fallbacks {
		out <- prometheus.MustNewConstMetric(fallbacks, prometheus.CounterValue, float64(count), string(cause))
		if metrics.OpenFallbacks[cause] == 0 { // so that a graph falls to 0, and does not just end
			out <- prometheus.MustNewConstMetric(fallenBack, prometheus.GaugeValue, 0, string(cause))
		}
	}
	for cause, count := range metrics.OpenFallbacks {
		out <- prometheus.MustNewConstMetric(fallenBack, prometheus.GaugeValue, float64(count), string(cause))
	}
	for _, route := range metrics.Routes {
		labels := []string{string(route.Transport), route.Device}
		out <- prometheus.MustNewConstMetric(open, prometheus.GaugeValue, float64(route.Open), labels...)
		for desc, value := range map[*prometheus.Desc]float64{
			connections: float64(route.Connections),
			sent:        float64(route.BytesSent),
			received:    float64(route.BytesReceived),
			inlineSends: float64(route.InlineSends),
			rdmaWrites:  float64(route.RDMAWrites),
			doorbells:   float64(route.Doorbells),
			stalled:     route.CreditStall.Seconds(),
		} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
		}
	}
}
