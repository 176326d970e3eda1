package verbs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A CQ is a completion queue, with a completion channel of its own.
//
// To sleep without missing a completion: Poll until empty, Arm, Poll again, and
// only then Wait.
type CQ struct {
	device  *Device
	name    objectName
	entries int
	users   users

	waitMu  sync.Mutex // one Wait at a time: they share event and a deadline
	channel uverbs.EventFile
	event   uverbs.CompEvent

	mu      sync.Mutex
	backend driver.CQ
	err     error // why the ring must not be touched any more
}

// CreateCQ makes a queue for at least the given number of completions. Count
// every request that its queue pairs can hold: a failure completes them all.
func (d *Device) CreateCQ(entries int) (*CQ, error) {
	if entries < 1 || entries > d.limits.CQEntries {
		return nil, fmt.Errorf("%w: a CQ of %d entries; %s takes 1 to %d", ErrInvalid, entries, d.info.Name, d.limits.CQEntries)
	}
	cq := &CQ{device: d}
	if err := (parents{&d.users}).adopt(func() error { return cq.create(entries) }); err != nil {
		return nil, err
	}
	return cq, nil
}

func (cq *CQ) create(entries int) error {
	device := cq.device
	fd, err := device.file.CreateCompChannel()
	if err != nil {
		return err
	}
	if cq.channel, err = device.file.Events(fd); err != nil {
		return err
	}
	cq.name = device.events.add(handler{handle: func(event Event) { cq.fail(errors.New(event.Type.String())) }})
	cq.backend, err = device.backend.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{
		UserHandle: uint64(cq.name), CQE: uint32(entries), CompChannel: fd,
	}})
	if err != nil {
		device.events.remove(cq.name)
		return errors.Join(err, cq.channel.Close())
	}
	cq.entries = cq.backend.Entries()
	return nil
}

// Entries returns how many completions the queue holds.
func (cq *CQ) Entries() int { return cq.entries }

// Poll moves completions into the slice and says how many. It does not wait.
func (cq *CQ) Poll(completions []Completion) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.err != nil {
		return 0, cq.err
	}
	return cq.backend.Poll(completions)
}

// Arm makes the next completion end a Wait. Those already queued do not.
func (cq *CQ) Arm() error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.err != nil {
		return cq.err
	}
	return cq.backend.Arm(false)
}

// Wait sleeps, on Go's poller, until the armed queue has had a completion. The
// queue may be empty again by then.
func (cq *CQ) Wait(ctx context.Context) error {
	cq.waitMu.Lock()
	defer cq.waitMu.Unlock()
	if ctx.Done() != nil {
		defer cq.interruptOn(ctx)()
	}
	_, err := cq.channel.Read(uverbs.Bytes(&cq.event))
	cq.mu.Lock()
	defer cq.mu.Unlock()
	switch {
	case cq.err != nil:
		return cq.err
	case err == nil:
		cq.backend.EventRead()
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return err
}

// interruptOn turns the end of ctx into a deadline for the channel's reader.
// Setting one fails only on a closed channel, which wakes the reader as well.
func (cq *CQ) interruptOn(ctx context.Context) (undo func()) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = cq.channel.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	return func() {
		if !stop() {
			<-interrupted
			_ = cq.channel.SetReadDeadline(time.Time{})
		}
	}
}

// fail keeps everyone off the ring from now on, and wakes Wait.
func (cq *CQ) fail(err error) {
	cq.mu.Lock()
	first := cq.err == nil
	if first || errors.Is(err, ErrClosed) {
		cq.err = err
	}
	cq.mu.Unlock()
	if first {
		_ = cq.channel.Close()
	}
}

// Close destroys the queue, and wakes Wait.
func (cq *CQ) Close() error {
	if err := cq.users.close(); err != nil {
		return err
	}
	defer cq.device.users.remove()
	cq.device.events.remove(cq.name)
	cq.fail(ErrClosed)
	return cq.backend.Destroy()
}
