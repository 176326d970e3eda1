package emulator

import (
	"os"
	"sync"
	"syscall"
	"time"
)

// The asynchronous events that an adapter raises, by the kernel's numbers.
type eventType uint32

const (
	eventCQOverrun        eventType = 0
	eventQPFatal          eventType = 1
	eventQPInvalidRequest eventType = 2
	eventQPAccessError    eventType = 3
	eventPathMigrated     eventType = 6
	eventMigrationFailed  eventType = 7
	eventDeviceFatal      eventType = 8
	eventPKeysChanged     eventType = 12
	eventSRQLimit         eventType = 15
	eventQPLastReceive    eventType = 16
)

// An eventFile is a completion channel, or a device's file of events. It has a
// lock of its own, which is taken after the fabric's.
type eventFile struct {
	mu      sync.Mutex
	changed sync.Cond
	records [][]byte
	hungUp  bool
	closed  bool

	deadline time.Time
	timer    *time.Timer
}

func newEventFile() *eventFile {
	e := &eventFile{}
	e.changed.L = &e.mu
	return e
}

func (e *eventFile) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	e.changed.Broadcast()
}

func (e *eventFile) add(record []byte) {
	e.update(func() {
		if !e.closed && !e.hungUp {
			e.records = append(e.records, record)
		}
	})
}

// hangUp is the kernel's close: what has been added can still be read.
func (e *eventFile) hangUp() { e.update(func() { e.hungUp = true }) }

func (e *eventFile) Read(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		switch {
		case e.closed:
			return 0, os.ErrClosed
		case !e.deadline.IsZero() && time.Until(e.deadline) <= 0:
			return 0, os.ErrDeadlineExceeded
		case len(e.records) > 0 && len(p) < len(e.records[0]):
			return 0, syscall.EINVAL
		case len(e.records) > 0:
			n := copy(p, e.records[0])
			e.records = e.records[1:]
			return n, nil
		case e.hungUp:
			return 0, syscall.EIO
		}
		e.changed.Wait()
	}
}

func (e *eventFile) SetReadDeadline(t time.Time) (err error) {
	e.update(func() {
		if e.closed {
			err = os.ErrClosed
			return
		}
		e.setDeadline(t)
	})
	return err
}

func (e *eventFile) setDeadline(t time.Time) {
	if e.timer != nil {
		e.timer.Stop()
	}
	e.deadline, e.timer = t, nil
	if wait := time.Until(t); wait > 0 {
		e.timer = time.AfterFunc(wait, func() { e.update(func() {}) })
	}
}

func (e *eventFile) Close() (err error) {
	e.update(func() {
		if e.closed {
			err = os.ErrClosed
		}
		e.closed, e.records = true, nil
		e.setDeadline(time.Time{})
	})
	return err
}

func (e *eventFile) isClosed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.closed
}
