package cm

import (
	"context"
	"errors"
	"syscall"
)

// Handing a command to the channel's thread costs more than most commands do, and
// a handshake has a dozen. Until a process changes its credentials, all of its
// threads have the same, so any of them can stand in.

func (c *channel) work(job func()) {
	c.turn <- struct{}{}
	defer c.endTurn()
	job()
}

func (c *channel) endTurn() { <-c.turn }

// visit runs job on the caller's thread. It gives EACCES if only the channel's
// thread can do that. The context bounds the wait for a turn, and not the job.
func (c *channel) visit(ctx context.Context, job func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.turn <- struct{}{}:
		defer c.endTurn()
		return c.standIn(job)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// standIn is for a visitor who has the turn.
func (c *channel) standIn(job func() error) error {
	switch {
	case c.file == nil:
		return ErrClosed
	case c.confined:
		return syscall.EACCES
	}
	c.visited = true
	defer func() { c.visited = false }()
	return job()
}

// doQuickly is do for a job that can be repeated if the kernel gives it EACCES.
func (c *channel) doQuickly(ctx context.Context, job func() error) error {
	if err := c.visit(ctx, job); !errors.Is(err, syscall.EACCES) {
		return err
	}
	return c.do(ctx, job)
}

// visitForEvents must not wait for a turn, whose holder may be closing the file.
func (c *channel) visitForEvents() {
	select {
	case c.turn <- struct{}{}:
		defer c.endTurn()
		if c.standIn(func() error { c.readEvents(); return nil }) == nil {
			return
		}
	default:
	}
	c.noteReadable()
}
