package main

import (
	"context"
	"log/slog"

	"github.com/rdmaconn/rdmaconn/fallback"
)

// A refusalLog is a listener's slog.Handler. It reports the peers that are turned away for want of
// RCONN_RSOCKETS, since a C program is told no more than "connection refused".
type refusalLog struct{ reports *printer }

func (refusalLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (l refusalLog) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l refusalLog) WithGroup(string) slog.Handler                  { return l }

func (l refusalLog) Handle(_ context.Context, record slog.Record) error {
	r := refused{Event: "refused"}
	for attribute := range record.Attrs {
		if reason, ok := attribute.Value.Any().(*fallback.Reason); ok {
			r.Reason = newWhyNot(reason)
		} else if attribute.Key == "peer" {
			r.Address = attribute.Value.String()
		}
	}
	if r.Reason == nil || r.Reason.Cause != fallback.PeerUnproven {
		return nil
	}
	return l.reports.print(r)
}

type refused struct {
	Event   string  `json:"event"`
	Address string  `json:"address"`
	Reason  *whyNot `json:"reason"`
}

func (r refused) lines() []string { return []string{"refused " + r.Address + ": " + r.Reason.Text} }
