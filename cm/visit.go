package cm

import (
	"errors"
	"syscall"
)

// Handing a command to the channel's thread costs more than most commands do, and
// a handshake has a dozen. Until a process changes its credentials, all of its
// threads have the same, so any of them can stand in.

func (c *channel) work(job func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	job()
}

// visit runs job on the caller's thread, if it can without waiting.
func (c *channel) visit(job func()) (ran bool) {
	if !c.mu.TryLock() {
		return false
	}
	defer c.mu.Unlock()
	if c.confined || c.file == nil {
		return false
	}
	c.visited = true
	job()
	c.visited = false
	return true
}

// doQuickly is do for a job that can be repeated if the kernel gives it EACCES.
func (c *channel) doQuickly(job func() error) (err error) {
	if c.visit(func() { err = job() }) && !errors.Is(err, syscall.EACCES) {
		return err
	}
	return c.do(job)
}

func (c *channel) visitForEvents() {
	if !c.visit(c.readEvents) {
		c.noteReadable()
	}
}
