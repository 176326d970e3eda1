package main

import (
	"context"
	"errors"
	"net"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// scanPorts succeeds if any address takes a connection. As scripts poll with it, it is silent unless asked.
func (nc *netcat) scanPorts(ctx context.Context, config rconn.Config, addresses []string) error {
	result := errSilent
	for _, address := range addresses {
		conn, err := nc.dial(ctx, config, address)
		if _, ofName := errors.AsType[*net.DNSError](err); ofName || err != nil && ctx.Err() != nil {
			return err
		} else if err != nil {
			nc.tell(dialFailed{"dial-failed", address, explain(err)}, false)
			continue
		}
		nc.tell(connected{"connected", peerOf(conn)}, false)
		_ = conn.Close() // the port is open, however the connection ends
		result = nil
	}
	return result
}

type dialFailed struct {
	Event   string `json:"event"`
	Address string `json:"address"`
	Error   string `json:"error"`
}

func (d dialFailed) lines() []string { return []string{d.Error} }
