package main

import (
	"context"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A cpuCost is processor time at each end. It is 0 where that is not known.
type cpuCost struct {
	Client time.Duration `json:"client_ns,omitempty"`
	Server time.Duration `json:"server_ns,omitempty"`
}

func (c cpuCost) per(operations int64) cpuCost {
	return cpuCost{c.Client / time.Duration(operations), c.Server / time.Duration(operations)}
}

func (c cpuCost) String() string {
	show := func(d time.Duration) string {
		if d == 0 {
			return "?"
		}
		return brief(d)
	}
	return show(c.Client) + "+" + show(c.Server)
}

// metered returns what both processes use during some work. If the server
// does not tell, the other figures are still worth having.
func (c *benchClient) metered(ctx context.Context, transport rconn.Transport, work func()) (cost cpuCost) {
	serverTime := func() time.Duration { return 0 }
	if conn, _, err := c.open(ctx, only(transport), c.request(modeCPU, 1, 1)); err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { netconn.Reset(conn) })()
		serverTime = func() time.Duration { return c.askCPU(conn) }
	}
	serverBefore := serverTime()
	clientBefore := cpuTime()
	work()
	cost.Client = cpuTime() - clientBefore
	if after := serverTime(); serverBefore > 0 && after > serverBefore {
		cost.Server = after - serverBefore
	}
	return cost
}

// askCPU returns 0 if there is no answer.
func (c *benchClient) askCPU(conn connection) time.Duration {
	_ = conn.SetDeadline(time.Now().Add(c.timeout))
	if _, err := conn.Write([]byte{0}); err != nil {
		return 0
	}
	used, _ := receive[time.Duration](conn)
	return used
}
