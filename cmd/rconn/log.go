package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/logging"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// A libraryLog is a slog.Handler. It reports the moves of trunks, which outdate what was said of a
// connection's transport. For a listener it also reports the peers that are turned away for want
// of RCONN_RSOCKETS, since a C program is told no more than "connection refused".
type libraryLog struct {
	reports   *printer
	listening bool
}

// logger keeps the log that RCONN_LOG asks for, which a Config.Logger would replace.
func (l libraryLog) logger() *slog.Logger {
	if asked, _ := logging.FromEnvironment(); asked != nil { // config has refused a wrong level
		return slog.New(slog.NewMultiHandler(l, asked.Handler()))
	}
	return slog.New(l)
}

func (libraryLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l libraryLog) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l libraryLog) WithGroup(string) slog.Handler                  { return l }

func (l libraryLog) Handle(_ context.Context, record slog.Record) error {
	var (
		address string
		why     *whyNot
		count   int64
	)
	for attribute := range record.Attrs {
		if reason, ok := attribute.Value.Any().(*fallback.Reason); ok {
			why = newWhyNot(reason)
		} else if attribute.Key == "peer" {
			address = attribute.Value.String()
		} else if attribute.Key == logging.CountKey {
			count = attribute.Value.Int64()
		}
	}
	switch {
	case record.Message == transport.FailoverMessage:
		return l.reports.print(trunkMoved{"failover", address, why})
	case record.Message == transport.FailbackMessage:
		return l.reports.print(trunkMoved{"failback", address, nil})
	case l.listening && record.Level >= slog.LevelWarn && why != nil && why.Cause == fallback.PeerUnproven:
		return l.reports.print(refused{"refused", address, why, count})
	}
	return nil
}

type trunkMoved struct {
	Event   string  `json:"event"`
	Address string  `json:"address"`
	Reason  *whyNot `json:"reason,omitempty"`
}

func (m trunkMoved) lines() []string {
	if m.Reason == nil {
		return []string{"connections with " + m.Address + " are back on rdma"}
	}
	return []string{"connections with " + m.Address + " have moved to tcp: " + m.Reason.Text}
}

type refused struct {
	Event   string  `json:"event"`
	Address string  `json:"address"`
	Reason  *whyNot `json:"reason"`
	Count   int64   `json:"count"`
}

func (r refused) lines() []string {
	if r.Count > 1 {
		return []string{fmt.Sprintf("refused %d more, the last from %s: %s", r.Count, r.Address, r.Reason.Text)}
	}
	return []string{"refused " + r.Address + ": " + r.Reason.Text}
}
