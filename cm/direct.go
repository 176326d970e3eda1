package cm

import (
	"context"
	"errors"
	"syscall"
)

// Handing a command to the channel's thread costs more than most commands do, and
// a handshake has a dozen. Until a process changes its credentials, all of its
// threads have the same, so a caller can run a command directly, on its own thread.

// locked runs job under the channel's lock.
func (c *channel) locked(job func()) {
	c.lock <- struct{}{}
	defer c.unlock()
	job()
}

func (c *channel) unlock() { <-c.lock }

// doDirectly runs job on the caller's thread. It gives EACCES if only the channel's
// thread can do that. The context bounds the wait for the lock, and not the job.
func (c *channel) doDirectly(ctx context.Context, job func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.lock <- struct{}{}:
		defer c.unlock()
		return c.doDirectlyLocked(job)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *channel) doDirectlyLocked(job func() error) error {
	switch {
	case c.file == nil:
		return ErrClosed
	case c.credentialsChanged:
		return syscall.EACCES
	}
	c.direct = true
	defer func() { c.direct = false }()
	return job()
}

// doOnEitherThread is do for a job that can be repeated if the kernel gives it EACCES.
func (c *channel) doOnEitherThread(ctx context.Context, job func() error) error {
	if err := c.doDirectly(ctx, job); !errors.Is(err, syscall.EACCES) {
		return err
	}
	return c.do(ctx, job)
}

// onReadable must not wait for the lock, whose holder may be closing the file.
func (c *channel) onReadable() {
	select {
	case c.lock <- struct{}{}:
		defer c.unlock()
		if c.doDirectlyLocked(func() error { c.readEvents(); return nil }) == nil {
			return
		}
	default:
	}
	c.noteReadable()
}
