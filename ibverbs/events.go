//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"runtime"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Go's poller watches the descriptors, but libibverbs reads them, since providers act on
// events. Each is acknowledged at once, because to destroy its object waits for that.

// staysOpen releases a descriptor that libibverbs will close.
func staysOpen() error { return nil }

func (c *context) OpenEvents() (uverbs.EventFile, error) {
	return uverbs.WatchEvents(int(c.ibv.AsyncFD), c.readAsyncEvent, staysOpen)
}

func (c *context) readAsyncEvent(record []byte) error {
	c.inEvent.Lock()
	defer c.inEvent.Unlock()
	var event ibvAsyncEvent
	if err := c.lib.do("ibv_get_async_event", func() int32 { return c.lib.getAsyncEvent(c.ibv, &event) }); err != nil {
		return err
	}
	defer c.lib.ackAsyncEvent(&event)
	copy(record, uverbs.Bytes(&uverbs.AsyncEvent{Element: event.element(), EventType: event.EventType}))
	return nil
}

// destroy is for an object that has events. Once the device has been removed, libibverbs
// frees it without waiting for their acknowledgements.
func (c *context) destroy(name string, verb func() int32) error {
	c.inEvent.RLock()
	defer c.inEvent.RUnlock()
	return c.lib.do(name, verb)
}

// element is what the kernel would have told package verbs.
func (e *ibvAsyncEvent) element() uint64 {
	switch t := e.EventType; {
	case t == eventCQError:
		return objectAt[ibvCQ](e.Element).CQContext
	case t >= eventQPFatal && t <= eventPathMigError, t == eventLastWQEReached:
		return objectAt[ibvQP](e.Element).QPContext
	case t == eventSRQError, t == eventSRQLimit:
		return objectAt[ibvSRQ](e.Element).SRQContext
	}
	return uint64(uint32(e.Element))
}

// readEvent allocates nothing. Its channel has one CQ, so the record need not say which.
func (c *cq) readEvent([]byte) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if c.getEvent.run() != 0 {
		return syscall.Errno(*c.lib.errno())
	}
	c.ackEvent.run()
	return nil
}
