package rconn

import (
	"cmp"
	"net"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transports"
)

// Counters say what one *Conn, or several, have done. They only ever grow.
type Counters struct {
	// BytesSent counts the payload that was handed to the device, and
	// BytesReceived what has arrived, whether or not it has been read.
	BytesSent, BytesReceived uint64
	// InlineSends and RDMAWrites count the messages that carried BytesSent. A large
	// write takes several. Small ones can share a message, but on a trunk each counts.
	InlineSends, RDMAWrites uint64
	// Doorbells counts the batches of requests that were posted, credit updates
	// and keep-alive probes among them.
	Doorbells uint64
	// CreditStall is the time for which bytes waited for the peer to make room.
	CreditStall time.Duration
}

func countersOf(c counters.Counters) Counters {
	return Counters{
		BytesSent: c.BytesSent, BytesReceived: c.BytesReceived,
		InlineSends: c.InlineSends, RDMAWrites: c.RDMAWrites,
		Doorbells: c.Doorbells, CreditStall: c.CreditStall,
	}
}

// ConnMetrics is a snapshot of one connection. TCP and QUIC connections are not
// counted: they have only Transport and Fallback.
type ConnMetrics struct {
	Transport Transport
	// Fallback is the cause of fallback.ReasonOf, or "".
	Fallback fallback.Cause
	// Device is the RDMA device's name, such as "mlx5_0".
	Device string
	Counters
	// PinnedBytes is the size of the connection's registered buffers, with those that it
	// shares on its trunk, and without the adapter's rings. SHM pins nothing.
	PinnedBytes int64
}

// MetricsOf takes a snapshot of a connection, open or closed. It sees through
// wrappers as TransportOf does.
func MetricsOf(conn net.Conn) ConnMetrics {
	conn = netconn.Find(conn)
	metrics := ConnMetrics{Transport: TransportOf(conn)}
	if reason := fallback.ReasonOf(conn); reason != nil {
		metrics.Fallback = reason.Cause
	}
	if ours := netconn.Of(conn); ours != nil && metrics.Transport != QUIC && netconn.WithInPlace(ours) != nil {
		conn := (*Conn)(ours)
		counted := conn.stream().Counters()
		metrics.Device, metrics.Counters = conn.stream().Route().Device, countersOf(counted)
		if metrics.Device != "" { // only a device needs memory pinned
			metrics.PinnedBytes = int64(counted.Registered)
		}
	}
	return metrics
}

// Metrics is a snapshot of the whole process.
type Metrics struct {
	// Routes has an entry for each transport and device that has ever carried a
	// *Conn, in the order of their names. TCP and QUIC have none.
	Routes []RouteMetrics
	// PinnedBytes is what connections hold against RLIMIT_MEMLOCK, with the rings
	// of hardware adapters. It leaves out package rconntest's hosts.
	PinnedBytes int64
	// Fallbacks is fallback.Counts.
	Fallbacks map[fallback.Cause]uint64
	// OpenFallbacks counts the open connections that have a fallback reason now, each under
	// the cause that keeps it from its first choice.
	OpenFallbacks map[fallback.Cause]int
	// Failovers counts the times that a trunk has moved from RDMA to TCP, with all its
	// connections, and Failbacks the times that one has moved back.
	Failovers, Failbacks uint64
}

// RouteMetrics sums all connections of one transport and device, past and present.
type RouteMetrics struct {
	Transport Transport
	Device    string
	// Connections counts them all. Open counts those that still hold their queue
	// pair, as a closed one does until its last bytes are delivered.
	Connections, Open int
	Counters
}

// ProcessMetrics takes a snapshot of the process. It locks each open connection
// in turn, so it suits a scrape, and not every request.
func ProcessMetrics() Metrics {
	metrics := Metrics{
		PinnedBytes: transports.Pinned(), Fallbacks: fallback.Counts(), OpenFallbacks: map[fallback.Cause]int{},
		Failovers: counters.Failovers.Load(), Failbacks: counters.Failbacks.Load(),
	}
	for reason := range netconn.OpenFallbacks() {
		metrics.OpenFallbacks[reasonIn(reason).Cause]++
	}
	for route, total := range counters.ByRoute() {
		metrics.Routes = append(metrics.Routes, RouteMetrics{
			Transport: Transport(route.Transport), Device: route.Device,
			Connections: total.Started, Open: total.Open, Counters: countersOf(total.Counters),
		})
	}
	slices.SortFunc(metrics.Routes, func(a, b RouteMetrics) int {
		return cmp.Or(cmp.Compare(a.Transport, b.Transport), cmp.Compare(a.Device, b.Device))
	})
	return metrics
}
