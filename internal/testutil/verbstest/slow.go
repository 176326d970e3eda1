package verbstest

import (
	"sync"
	"testing"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A SlowCommand is a command that an emulated card takes its time over.
type SlowCommand struct {
	t                 testing.TB
	started, finished chan struct{}
	finish            func()
}

// HoldUp holds up every cmd until Finish. intercept is an emulated host's Intercept.
// If the test itself gets stuck behind the command, it fails and goes on.
func HoldUp(t testing.TB, intercept func(func(uverbs.Command) error), cmd uverbs.Command) *SlowCommand {
	c := &SlowCommand{t: t, started: make(chan struct{}), finished: make(chan struct{})}
	start, release := sync.OnceFunc(func() { close(c.started) }), sync.OnceFunc(func() { close(c.finished) })
	watchdog := time.AfterFunc(patience, func() {
		t.Errorf("the test got no further while command %d was held up", cmd)
		release()
	})
	c.finish = func() {
		watchdog.Stop()
		release()
	}
	t.Cleanup(c.finish)
	intercept(func(next uverbs.Command) error {
		if next == cmd {
			start()
			<-c.finished
		}
		return nil
	})
	return c
}

// Await returns once somebody is waiting for the command.
func (c *SlowCommand) Await() {
	c.t.Helper()
	select {
	case <-c.started:
	case <-c.finished:
		c.t.Fatal("the command never came")
	}
}

// Finish lets the command run.
func (c *SlowCommand) Finish() { c.finish() }
