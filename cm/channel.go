package cm

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A channel is one rdma_cm descriptor and the ids on it.
//
// The kernel takes commands only from a thread that has the very credentials
// that opened the descriptor, and after a Setuid each Go thread has its own. So
// one locked thread does all the writing, and when even it is refused, it opens
// a new descriptor and moves the ids over.
type channel struct {
	kernel     uverbs.Kernel
	jobs       chan func()
	readable   chan struct{}
	stopped    chan struct{}
	destroying chan struct{} // a token for each thread that is destroying an id
	connecting chan struct{} // and for each that is inside iWARP's CONNECT
	lastUID    atomic.Uint64

	// lock guards what follows. It is a channel so that waiters can leave. The
	// channel's thread holds it for each job, and so does a caller in doDirectly.
	lock chan struct{}

	file    uverbs.CMFile // nil once closed
	retired []uverbs.CMFile
	ids     map[uid]*id
	// direct says that the job under way is on its caller's thread.
	direct bool
	// credentialsChanged says that the kernel would refuse such a job.
	credentialsChanged bool
}

// maxDestroying bounds the threads and descriptors that are destroying ids.
const maxDestroying = 4

// maxCredentialChanges bounds the tries of one command. Dropping root takes three
// changes: groups, group and user.
const maxCredentialChanges = 8

func openChannel(kernel uverbs.Kernel) (*channel, error) {
	c := &channel{
		kernel:     kernel,
		jobs:       make(chan func()),
		readable:   make(chan struct{}, 1),
		stopped:    make(chan struct{}),
		destroying: make(chan struct{}, maxDestroying),
		connecting: make(chan struct{}, maxConnecting),
		lock:       make(chan struct{}, 1),
		ids:        map[uid]*id{},
	}
	opened := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(c.stopped)

		var err error
		c.locked(func() { err = c.openFile() })
		opened <- err
		for c.file != nil {
			select {
			case job := <-c.jobs:
				c.locked(job)
			case <-c.readable:
				c.locked(c.readEvents)
			}
		}
	}()
	return c, <-opened
}

// do runs job on the channel's thread, unless ctx ends before the thread takes it.
func (c *channel) do(ctx context.Context, job func() error) error {
	result := make(chan error, 1)
	select {
	case c.jobs <- func() { result <- job() }:
		return <-result
	case <-c.stopped:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *channel) close() error {
	return c.do(context.Background(), func() error {
		for _, id := range c.ids {
			id.end(ErrClosed)
		}
		c.closeRetired()
		file := c.file
		c.file = nil
		return file.Close()
	})
}

// The methods below run on the channel's thread, or in doDirectly.

// openFile replaces the descriptor, if there is one, and moves the ids.
func (c *channel) openFile() error {
	file, err := c.kernel.OpenCM()
	if err != nil {
		return err
	}
	if c.file != nil {
		c.retired, c.credentialsChanged = append(c.retired, c.file), true
	}
	c.file = file
	for _, id := range c.ids {
		c.migrate(id.number)
	}
	go file.Watch(c.onReadable)
	return nil
}

func (c *channel) noteReadable() { notify(c.readable, struct{}{}) }

// migrate brings an id over from whichever retired descriptor has it. If the
// credentials have changed again, the next command finds out and starts over.
func (c *channel) migrate(number uverbs.CMID) {
	for _, old := range c.retired {
		if c.file.Migrate(number, old) == nil {
			return
		}
	}
}

// migrateFrom brings an id over from a temporary descriptor, and closes that.
func (c *channel) migrateFrom(number uverbs.CMID, temp uverbs.CMFile) {
	c.retired = append(c.retired, temp)
	c.migrate(number)
	c.readEvents() // those that moved wake nobody
}

func (c *channel) closeRetired() {
	for _, old := range c.retired {
		_ = old.Close() // nothing that we still need is on it
	}
	c.retired = nil
}

func (c *channel) command(cmd uverbs.CMCommand, request, indirect []byte) error {
	for range maxCredentialChanges {
		err := c.file.Command(cmd, request, indirect)
		if !errors.Is(err, syscall.EACCES) || !c.lockedOut() {
			return err
		}
		if c.direct {
			// If the descriptor was opened after the change, the thread is never refused.
			c.credentialsChanged = true
			return err
		}
		if err := c.openFile(); err != nil {
			return err
		}
	}
	return syscall.EACCES
}

// lockedOut tells changed credentials from a command's own EACCES, such as that
// of a privileged port, by asking about an id that cannot exist.
func (c *channel) lockedOut() bool {
	request := uverbs.CMQueryRequest{ID: ^uverbs.CMID(0)}
	err := c.file.Command(uverbs.CMQuery, uverbs.Bytes(&request), uverbs.Bytes(&uverbs.CMQueryAddrResponse{}))
	return errors.Is(err, syscall.EACCES)
}

func (c *channel) readEvents() {
	for {
		var event uverbs.CMEvent
		err := c.command(uverbs.CMGetEvent, uverbs.Bytes(&uverbs.CMGetEventRequest{}), uverbs.Bytes(&event))
		switch {
		case err == nil:
			c.dispatch(&event)
		case errors.Is(err, syscall.EAGAIN):
			// Not sooner: an unread request moves with its listener, but the
			// new id that it announces stays behind until dispatch pulls it.
			c.closeRetired()
			return
		case c.direct:
			c.noteReadable()
			return
		default:
			for _, id := range c.ids {
				id.end(&commandError{"read events", err})
			}
			return
		}
	}
}

func (c *channel) dispatch(event *uverbs.CMEvent) {
	target := c.ids[uid(event.UID)]
	if event.Event != uverbs.CMConnectRequest {
		if target != nil {
			target.handle(event)
		}
		return
	}
	c.migrate(event.ID)
	child := c.register(c.newUID(), event.ID)
	if target == nil || !notify(target.requests, request{id: child, privateData: privateData(event), reads: readsOf(event)}) {
		child.abandon() // which rejects the request
	}
}
