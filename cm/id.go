package cm

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// uid is our name for an id in its events. Unlike the kernel's number it is
// never reused, so a late event cannot reach a newer id.
type uid uint64

// An id is the kernel's handle on one listener or connection.
type id struct {
	channel *channel
	uid     uid
	number  uverbs.CMID

	// ended is cancelled, with the cause, by an event after which the id is of no use.
	ended context.Context
	end   context.CancelCauseFunc
	// progress has room for every step of a handshake.
	progress chan step
	// answered says that the peer has agreed to connect. The channel's thread has it.
	answered bool
	// These are set for a listener, on the channel's thread.
	requests chan request
	failover *time.Timer // runs followAddress

	// connecting is held from an iWARP request until it has failed or established
	// is signalled. Destroying the id would sleep as long, and keep others waiting.
	connecting  sync.Mutex
	established chan struct{}
	// withdrawn stops a request that is still waiting for its turn.
	withdrawn chan struct{}
}

// A step is an event that takes a handshake forward.
type step struct {
	event       uverbs.CMEventType
	privateData []byte
	reads       reads
}

// A request is a new id that waits for an answer.
type request struct {
	id          *id
	privateData []byte
	reads       reads
}

func privateData(event *uverbs.CMEvent) []byte {
	return slices.Clone(event.Conn.PrivateData[:event.Conn.PrivateDataLen])
}

func (c *channel) newUID() uid { return uid(c.lastUID.Add(1)) }

// register runs on the channel's thread.
func (c *channel) register(name uid, number uverbs.CMID) *id {
	i := &id{channel: c, uid: name, number: number, progress: make(chan step, 3)}
	i.established, i.withdrawn = make(chan struct{}, 1), make(chan struct{}, 1)
	i.ended, i.end = context.WithCancelCause(context.Background())
	c.ids[i.uid] = i
	return i
}

// command sends a command about the id, and names it in any error.
func (i *id) command(ctx context.Context, name string, cmd uverbs.CMCommand, request, indirect []byte) error {
	c := i.channel
	return c.doOnEitherThread(ctx, func() error {
		if c.ids[i.uid] == nil {
			return ErrClosed // its number may be another id's by now
		}
		if err := c.command(cmd, request, indirect); err != nil {
			return &commandError{name, err}
		}
		return nil
	})
}

// handle runs on the channel's thread, so it must not block.
//
// Two events are only hints, after which the kernel leaves the id as it was. If a
// connection's path has really gone, its queue pair finds out.
func (i *id) handle(event *uverbs.CMEvent) {
	switch event.Event {
	case uverbs.CMEstablished:
		notify(i.established, struct{}{})
		fallthrough
	case uverbs.CMConnectResponse:
		i.answered = true
		fallthrough
	case uverbs.CMAddrResolved, uverbs.CMRouteResolved:
		notify(i.progress, step{event.Event, privateData(event), readsOf(event)})
	case uverbs.CMAddrChange:
		// A bond has failed over, which on one adapter disturbs nothing.
		if i.failover != nil {
			i.failover.Reset(settleTime)
		}
	case uverbs.CMUnreachable:
		// A dialler on RoCE gets this at any time, whenever the peer's entry in the
		// table of neighbours changes, as by one look-up that has no answer.
		if !i.answered {
			i.end(ErrUnreachable)
		}
	default:
		if cause := endingOf(event); cause != nil {
			i.end(cause)
		}
	}
}

// notify reports whether the channel had room.
func notify[T any](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// await returns the next step of the given kind.
func (i *id) await(ctx context.Context, want uverbs.CMEventType) (step, error) {
	for {
		select {
		case next := <-i.progress:
			if next.event == want {
				return next, nil
			}
		case <-i.ended.Done():
			// A step that came before the end still counts.
			if len(i.progress) == 0 {
				return step{}, context.Cause(i.ended)
			}
		case <-ctx.Done():
			return step{}, ctx.Err()
		}
	}
}

// abandon destroys the id in the background, and closes the result when it is gone.
func (i *id) abandon() <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_ = i.destroy() // fails only if the manager has done it already
	}()
	return gone
}

// destroy rejects or disconnects, as the id's state requires, and frees it.
//
// The kernel's command can sleep until packets have been answered. So that it
// holds up nobody else, the id moves to a temporary descriptor, which the
// caller's thread writes.
func (i *id) destroy() error {
	notify(i.withdrawn, struct{}{})
	i.connecting.Lock()
	defer i.connecting.Unlock()
	c := i.channel
	c.destroying <- struct{}{}
	defer func() { <-c.destroying }()

	var home uverbs.CMFile
	err := c.doOnEitherThread(context.Background(), func() error {
		if c.ids[i.uid] == nil {
			return ErrClosed
		}
		delete(c.ids, i.uid)
		home = c.file
		return nil
	})
	if err != nil {
		return err
	}
	i.end(ErrClosed)

	if i.destroyOnTempFile(home) {
		return nil
	}
	return c.do(context.Background(), func() error {
		// An id that is left on a retired descriptor goes when that is closed.
		if c.file == home && errors.Is(i.destroyOn(home), syscall.EACCES) {
			return c.openFile()
		}
		return nil
	})
}

// destroyOnTempFile reports whether the id could be moved, and so is gone.
func (i *id) destroyOnTempFile(home uverbs.CMFile) bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	temp, err := i.channel.kernel.OpenCM()
	if err != nil {
		return false
	}
	defer temp.Close()
	if temp.Migrate(i.number, home) != nil {
		return false
	}
	// Closing the file destroys the id too, but only once a child process that
	// is between fork and exec has let go of its copy.
	_ = i.destroyOn(temp)
	return true
}

func (i *id) destroyOn(file uverbs.CMFile) error {
	var eventsReported uint32
	return file.Command(uverbs.CMDestroyID, uverbs.Bytes(&uverbs.CMDestroyIDRequest{ID: i.number}), uverbs.Bytes(&eventsReported))
}
