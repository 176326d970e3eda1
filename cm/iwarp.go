package cm

import (
	"context"
	"errors"
	"runtime"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// On iWARP a connection is a TCP connection, and its handshake has two messages
// where InfiniBand's has three. The kernel moves the queue pair itself.

// iwarpReads is how many RDMA reads each end offers to serve and to issue at a
// time. They reach only regions that were registered for that.
const iwarpReads = 16

// maxConnecting bounds the threads and descriptors that are inside a CONNECT.
const maxConnecting = 128

// ErrGarbledReply says that what came back to an iWARP request was not a reply
// alone. Either the port is that of a plain TCP service, or the peer sent its first
// message too soon, which siw cannot take; then another try may succeed.
var ErrGarbledReply = errors.New("the peer's answer was not an iWARP reply, or had data right behind it")

// reads counts RDMA reads under way, as this end sees them.
type reads struct{ served, issued uint8 }

func readsOf(event *uverbs.CMEvent) reads {
	return reads{served: event.Conn.ResponderResources, issued: event.Conn.InitiatorDepth}
}

// offerReads lowers the counts to what the device has, and puts them in the handshake.
func (c *Conn) offerReads(param *uverbs.CMConnParam) {
	limits := c.iwarp.Limits()
	c.reads.served = uint8(min(int(c.reads.served), iwarpReads, limits.ReadsServed))
	c.reads.issued = uint8(min(int(c.reads.issued), iwarpReads, limits.ReadsIssued))
	param.ResponderResources, param.InitiatorDepth = c.reads.served, c.reads.issued
}

func (o *Outgoing) replyOnIWARP(ctx context.Context) (privateData []byte, err error) {
	reply, err := o.id.await(ctx, uverbs.CMEstablished)
	if err == nil { // drivers disagree on whose view this event takes
		o.reads.issued = min(o.reads.issued, reply.reads.issued, reply.reads.served)
	}
	return reply.privateData, err
}

// connectInBackground sends a request in the background, because siw makes its TCP
// connection inside the command, and nothing can cancel that. A failure ends the id.
func (i *id) connectInBackground(request uverbs.CMConnectParams) {
	i.connecting.Lock()
	go func() {
		defer i.connecting.Unlock()
		if err := i.connectOnTempFile(request); err != nil {
			i.end(asConnectError(err))
		}
		select {
		case <-i.established:
		case <-i.ended.Done():
		}
	}()
}

// connectOnTempFile takes the id to a descriptor of its own, and brings it back.
func (i *id) connectOnTempFile(request uverbs.CMConnectParams) error {
	c := i.channel
	select {
	case c.connecting <- struct{}{}:
		defer func() { <-c.connecting }()
	case <-i.withdrawn:
		return ErrClosed
	case <-i.ended.Done():
		return context.Cause(i.ended)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	temp, err := c.kernel.OpenCM()
	if err != nil {
		return err
	}
	var home uverbs.CMFile
	if err = c.do(context.Background(), func() error { home = c.file; return context.Cause(i.ended) }); err == nil {
		err = temp.Migrate(i.number, home)
	}
	if err != nil {
		return errors.Join(err, temp.Close())
	}
	err = temp.Command(uverbs.CMConnect, uverbs.Bytes(&request), nil)

	if closed := c.do(context.Background(), func() error { c.migrateFrom(i.number, temp); return nil }); closed != nil {
		return errors.Join(closed, temp.Close())
	}
	return err
}

// asConnectError gives TCP's errnos the meaning of InfiniBand's events.
func asConnectError(err error) error {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return &RejectedError{Reason: NoListener}
	case errors.Is(err, syscall.ETIMEDOUT):
		return ErrUnreachable
	case errors.Is(err, syscall.EADDRNOTAVAIL): // a connection between the two ports exists
		err = syscall.EADDRINUSE
	}
	return asRouteError(&commandError{"connect", err})
}

// rejectReason also knows iWARP's, which are negative errnos.
func rejectReason(status int32) RejectReason {
	switch syscall.Errno(-status) {
	case syscall.ECONNREFUSED:
		return NoListener
	case syscall.ECONNRESET:
		return ByApplication
	}
	return RejectReason(status)
}
