// Package conntable is the list of connections as package rconndebug serves it, and as
// `rconn status` reads and prints it.
package conntable

import (
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Path is where the list is served, unless a program chooses another.
const Path = "/debug/rconn"

// A Row is an rconn.ConnInfo. Its names in JSON are as lasting as the library's.
type Row struct {
	Local         netip.AddrPort  `json:"local"`
	Remote        netip.AddrPort  `json:"remote"`
	State         rconn.ConnState `json:"state"`
	Transport     rconn.Transport `json:"transport"`
	Device        string          `json:"device,omitempty"`
	Backend       string          `json:"backend,omitempty"`
	Trunk         uint64          `json:"trunk,omitempty"`
	Moves         uint64          `json:"moves"`
	BytesSent     uint64          `json:"bytes_sent"`
	BytesReceived uint64          `json:"bytes_received"`
	Unread        int             `json:"unread"`
	CreditStall   time.Duration   `json:"credit_stall_ns"`
	Fallback      *Reason         `json:"fallback,omitempty"`
}

// A Reason is a fallback.Reason in words, some of which can be a peer's.
type Reason struct {
	Cause  fallback.Cause `json:"cause"`
	Text   string         `json:"text"`
	Advice string         `json:"advice"`
}

// Rows keeps the order.
func Rows(connections []rconn.ConnInfo) []Row {
	rows := make([]Row, len(connections))
	for i, c := range connections {
		rows[i] = Row{
			Local: c.Local, Remote: c.Remote, State: c.State, Transport: c.Transport, Device: c.Device, Backend: c.Backend,
			Trunk: c.Trunk, Moves: c.Moves,
			BytesSent: c.BytesSent, BytesReceived: c.BytesReceived, Unread: c.Unread, CreditStall: c.CreditStall,
		}
		if why := c.Fallback; why != nil {
			rows[i].Fallback = &Reason{why.Cause, why.Error(), why.Cause.Advice()}
		}
	}
	return rows
}
