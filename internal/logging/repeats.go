package logging

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
)

const (
	// period is the least time between two records of one kind.
	period = time.Minute
	// maxKinds is for a program that makes a logger for each dial. Beyond it, nothing is held back.
	maxKinds = 1024
)

// CountKey is the attribute that says how many events a record stands for.
const CountKey = "count"

// An Event is something that can happen once for each connection.
type Event struct {
	Level      slog.Level
	Message    string
	Attributes []slog.Attr
}

// Events of one kind are repeats. The peer is no part of it: there can be any number of those.
type kind struct {
	logger  *slog.Logger
	message string
	cause   fallback.Cause
}

// repeats are those since the last record.
type repeats struct {
	latest Event
	count  int
}

// recent has the kinds that were logged within the period. No logger is called under its lock.
var recent = struct {
	sync.Mutex
	kinds map[kind]repeats
}{kinds: map[kind]repeats{}}

// Log writes the first event of a kind at once, and then the latest of each period, with their count.
// The logger may be nil.
func Log(ctx context.Context, logger *slog.Logger, event Event) {
	if logger != nil && logger.Enabled(ctx, event.Level) && !holdBack(kind{logger, event.Message, event.cause()}, event) {
		repeats{event, 1}.write(ctx, logger)
	}
}

// Flush writes now what is held back for a logger, since the process may be about to exit.
func Flush(logger *slog.Logger) {
	var due []repeats
	recent.Lock()
	for k, held := range recent.kinds {
		if k.logger == logger {
			due, recent.kinds[k] = append(due, held), repeats{}
		}
	}
	recent.Unlock()
	for _, held := range due {
		held.write(context.Background(), logger)
	}
}

func (e Event) cause() fallback.Cause {
	for _, attribute := range e.Attributes {
		if reason, ok := attribute.Value.Any().(*fallback.Reason); ok && reason != nil {
			return reason.Cause
		}
	}
	return ""
}

func holdBack(k kind, event Event) bool {
	recent.Lock()
	defer recent.Unlock()
	held, isRepeat := recent.kinds[k]
	if isRepeat {
		recent.kinds[k] = repeats{event, held.count + 1}
	} else if len(recent.kinds) < maxKinds {
		k.beginPeriod()
	}
	return isRepeat
}

// beginPeriod needs the lock.
func (k kind) beginPeriod() {
	recent.kinds[k] = repeats{}
	time.AfterFunc(period, k.endPeriod)
}

func (k kind) endPeriod() {
	recent.Lock()
	held := recent.kinds[k]
	if delete(recent.kinds, k); held.count > 0 {
		k.beginPeriod()
	}
	recent.Unlock()
	held.write(context.Background(), k.logger)
}

func (r repeats) write(ctx context.Context, logger *slog.Logger) {
	if r.count > 0 {
		logger.LogAttrs(ctx, r.latest.Level, r.latest.Message, append(r.latest.Attributes, slog.Int(CountKey, r.count))...)
	}
}
