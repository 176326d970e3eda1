package verbs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A CQ is a completion queue, with a completion channel of its own.
//
// To sleep without missing a completion: Poll until empty, Arm, Poll again, and
// only then Wait.
type CQ struct {
	device *Device
	name   objectName
	users  users

	waiting chan struct{} // one Wait at a time: they share event and a deadline
	channel uverbs.EventFile
	thread  uverbs.ThreadFile // the same, or nil on an emulated device
	event   uverbs.CompEvent

	mu      sync.Mutex
	backend driver.CQ
	entries int
	err     error // why the ring must not be touched any more
}

// CreateCQ makes a queue for at least the given number of completions. Count
// every request that can be outstanding on its queue pairs, which may be deeper
// than they were asked to be: a failure completes them all.
func (d *Device) CreateCQ(entries int) (*CQ, error) { return d.createCQ(entries, false) }

// CreateTimestampedCQ is CreateCQ for completions that have a Timestamp.
func (d *Device) CreateTimestampedCQ(entries int) (*CQ, error) { return d.createCQ(entries, true) }

func (d *Device) createCQ(entries int, timestamps bool) (*CQ, error) {
	if err := d.checkEntries(entries); err != nil {
		return nil, err
	}
	cq := &CQ{device: d, waiting: make(chan struct{}, 1)}
	if err := (parents{&d.users}).adopt(func() error { return cq.create(entries, timestamps) }); err != nil {
		return nil, err
	}
	return cq, nil
}

func (d *Device) checkEntries(entries int) error {
	return d.checkRange("the size of a CQ", entries, 1, d.limits.CQEntries)
}

func (cq *CQ) create(entries int, timestamps bool) (err error) {
	device := cq.device
	cq.mu.Lock() // keeps an early event from the channel
	defer cq.mu.Unlock()
	cq.name = device.events.add(handler{handle: func(event Event) { cq.fail(errors.New(event.Type.String())) }})
	cq.backend, cq.channel, err = device.context().CreateCQ(driver.CQRequest{Timestamps: timestamps, Polls: &cq.mu, CreateCQRequest: uverbs.CreateCQRequest{
		UserHandle: uint64(cq.name), CQE: uint32(entries), CompVector: device.nextVector(),
	}})
	if err != nil {
		device.events.remove(cq.name)
		cq.err = err
		return device.ringError(err)
	}
	cq.thread, _ = cq.channel.(uverbs.ThreadFile)
	cq.entries = cq.backend.Entries()
	return nil
}

// Entries returns how many completions the queue holds.
func (cq *CQ) Entries() int {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.entries
}

// Resize makes the queue hold at least the given number of completions, and
// keeps those that are in it. It refuses a size that they would not fit. Polls wait
// for it.
func (cq *CQ) Resize(entries int) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.err != nil {
		return cq.err
	}
	if err := cq.device.checkEntries(entries); err != nil {
		return err
	}
	backend, ok := cq.backend.(driver.ResizableCQ)
	if !ok {
		return fmt.Errorf("%w: %s cannot resize a CQ", ErrNotOffered, cq.device.info.Name)
	}
	err := backend.Resize(entries)
	cq.entries = cq.backend.Entries()
	if errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w: the CQ holds more than %d completions: %w", ErrInvalid, entries, err)
	}
	return cq.device.ringError(err)
}

// Poll moves completions into the slice and says how many. It does not wait.
// The count holds with an error too.
func (cq *CQ) Poll(completions []Completion) (count int, err error) {
	cq.mu.Lock()
	if err = cq.err; err == nil {
		count, err = cq.backend.Poll(completions)
	}
	cq.mu.Unlock()
	return count, err
}

// Arm makes the next completion end a Wait. Those already queued may not.
func (cq *CQ) Arm() error { return cq.arm(false) }

// ArmSolicited is Arm for the next message that was sent as Solicited, or the
// next failure.
func (cq *CQ) ArmSolicited() error { return cq.arm(true) }

func (cq *CQ) arm(solicitedOnly bool) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.err != nil {
		return cq.err
	}
	return cq.backend.Arm(solicitedOnly)
}

// Wait sleeps, on Go's poller, until the armed queue has had a completion. The
// queue may be empty again by then.
func (cq *CQ) Wait(ctx context.Context) error {
	select {
	case cq.waiting <- struct{}{}:
		defer func() { <-cq.waiting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if ctx.Done() != nil {
		defer cq.interruptOn(ctx)()
	}
	_, err := cq.channel.Read(uverbs.Bytes(&cq.event))
	if failure := cq.endWait(err == nil); failure != nil {
		return failure
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// endWait tells the back end of an event that has been read, unless the queue has failed meanwhile.
func (cq *CQ) endWait(eventRead bool) (failure error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.err == nil && eventRead {
		cq.backend.EventRead()
	}
	return cq.err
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

// WaitOnThread is Wait with the calling thread blocked in the kernel. That wakes faster than Go's
// poller does, but can keep a processor from other goroutines, so the limit should be short. It gives
// os.ErrDeadlineExceeded after that, and may return nil with no completion. It gives ErrNotOffered
// on an emulated device, and ErrInvalid during another wait.
func (cq *CQ) WaitOnThread(limit time.Duration) error {
	if cq.thread == nil {
		return fmt.Errorf("%w: an emulated device has no kernel to wait in", ErrNotOffered)
	}
	select {
	case cq.waiting <- struct{}{}:
		defer func() { <-cq.waiting }()
	default:
		return fmt.Errorf("%w: the CQ is being waited for", ErrInvalid)
	}
	err := cq.thread.ReadOnThread(uverbs.Bytes(&cq.event), limit)
	if failure := cq.endWait(err == nil); failure != nil {
		return failure
	}
	if errors.Is(err, uverbs.ErrInterrupted) {
		return nil
	}
	return err
}

// CanWaitOnThread reports whether WaitOnThread is offered.
func (cq *CQ) CanWaitOnThread() bool { return cq.thread != nil }

// Interrupt ends the present or the next WaitOnThread.
func (cq *CQ) Interrupt() {
	if cq.thread != nil {
		cq.thread.Interrupt()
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
