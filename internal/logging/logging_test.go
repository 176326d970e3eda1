package logging

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
)

// A log keeps each record's peer and count.
type log struct {
	mu    sync.Mutex
	lines []string
}

func (l *log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, rest, _ := strings.Cut(strings.TrimSpace(string(line)), "peer=")
	l.lines = append(l.lines, rest)
	return len(line), nil
}

func (l *log) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *log) after(d time.Duration) (lines []string) {
	time.Sleep(d)
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}

func event(message string, cause fallback.Cause, peer string) Event {
	return Event{slog.LevelInfo, message, []slog.Attr{slog.Any("reason", &fallback.Reason{Cause: cause}), slog.String("peer", peer)}}
}

// onFakeClock also checks that all is forgotten in the end.
func onFakeClock(t *testing.T, test func(*testing.T, *log)) {
	synctest.Test(t, func(t *testing.T) {
		out := new(log)
		test(t, out)
		assert.Empty(t, out.after(3*period))
		assert.Zero(t, kindsKept())
	})
}

func kindsKept() int {
	recent.Lock()
	defer recent.Unlock()
	return len(recent.kinds)
}

func TestRepeatsAreLoggedOnceAMinute(t *testing.T) {
	onFakeClock(t, func(t *testing.T, out *log) {
		logger := out.logger()
		from := func(peers ...string) {
			for _, peer := range peers {
				Log(t.Context(), logger, event("fell back", fallback.Memlock, peer))
			}
		}
		from("a", "b", "c")
		assert.Equal(t, []string{"a count=1"}, out.after(period-1))
		assert.Equal(t, []string{"c count=2"}, out.after(1))
		from("d")
		assert.Empty(t, out.after(period-1))
		assert.Equal(t, []string{"d count=1"}, out.after(1))
		assert.Empty(t, out.after(period))
		from("e")
		assert.Equal(t, []string{"e count=1"}, out.after(0))
	})
}

func TestAnotherCauseMessageOrLoggerIsNoRepeat(t *testing.T) {
	onFakeClock(t, func(t *testing.T, out *log) {
		logger := out.logger()
		Log(t.Context(), logger, event("fell back", fallback.Memlock, "a"))
		Log(t.Context(), logger, event("fell back", fallback.NoRoute, "b"))
		Log(t.Context(), logger, event("failed", fallback.Memlock, "c"))
		Log(t.Context(), out.logger(), event("fell back", fallback.Memlock, "d"))
		assert.Len(t, out.after(0), 4)
	})
}

func TestFlushWritesOneLoggersCountsOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, out *log) {
		one, other := out.logger(), out.logger()
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				Log(t.Context(), one, event("fell back", fallback.Memlock, "a"))
				Log(t.Context(), other, event("fell back", fallback.Memlock, "b"))
			})
		}
		callers.Wait()
		Flush(one)
		assert.ElementsMatch(t, []string{"a count=1", "b count=1", "a count=99"}, out.after(0))
		assert.Equal(t, []string{"b count=99"}, out.after(period))
	})
}

func TestEndlessLoggersLoseNothingInBoundedMemory(t *testing.T) {
	onFakeClock(t, func(t *testing.T, out *log) {
		for range 2 * maxKinds {
			Log(t.Context(), out.logger(), event("fell back", fallback.Memlock, "a"))
		}
		assert.Len(t, out.after(0), 2*maxKinds)
		assert.Equal(t, maxKinds, kindsKept())
	})
}

func TestLevelsAsPeopleTypeThem(t *testing.T) {
	for want, settings := range map[*slog.Logger][]string{
		nil:         {"", " ", `""`, "OFF", "0", "none", "false"},
		debugLogger: {"debug", "TRACE"},
		infoLogger:  {"info", "INFO", " Info\r", `"info"`, "'info'", "info,", "1", "true", "on"},
		warnLogger:  {"warn", "Warning"},
		errorLogger: {"ERROR"},
	} {
		for _, setting := range settings {
			t.Setenv(Variable, setting)
			logger, err := FromEnvironment()
			require.NoError(t, err, setting)
			assert.Same(t, want, logger, setting)
		}
	}
	for _, setting := range []string{"loud", "info,warn", "2", "/var/log/rconn"} {
		t.Setenv(Variable, setting)
		_, err := FromEnvironment()
		assert.EqualError(t, err, `RCONN_LOG is "`+setting+`"; it must be debug, info, warn, error or off`)
	}
}
