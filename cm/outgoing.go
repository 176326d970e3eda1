package cm

import (
	"context"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/internal/device/iwcm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// resolveTimeoutMS bounds the search for the peer's link address, and again for a path.
const resolveTimeoutMS = 2000

// An Outgoing is the end that dials.
type Outgoing struct {
	Conn
}

// Resolve finds the device and the route to remote, which hears nothing yet.
// If local is the zero value, the route chooses that too.
func (m *Manager) Resolve(ctx context.Context, local, remote netip.AddrPort, path PathOptions) (*Outgoing, error) {
	id, err := m.channel.createID(ctx)
	if err != nil {
		return nil, err
	}
	o := &Outgoing{Conn{manager: m, id: id, path: path, reads: reads{iwarpReads, iwarpReads}}}
	if err := o.resolve(ctx, local, remote); err != nil {
		// Destroying it can wait behind other ids for a minute. That is worth waiting
		// for only if it holds a port that the caller may ask for again.
		if gone := id.abandon(); local.Port() != 0 {
			select {
			case <-gone:
			case <-ctx.Done():
			}
		}
		return nil, asRouteError(err)
	}
	return o, nil
}

func (o *Outgoing) resolve(ctx context.Context, local, remote netip.AddrPort) (err error) {
	if err := o.path.applyToDialler(ctx, o.id); err != nil {
		return err
	}
	address := uverbs.CMResolveAddrRequest{ID: o.id.number, TimeoutMS: resolveTimeoutMS}
	if address.DstAddr, address.DstSize, err = encodeAddress(remote); err != nil {
		return err
	}
	if local.IsValid() {
		if address.SrcAddr, address.SrcSize, err = encodeAddress(local); err != nil {
			return err
		}
	}
	if err := o.exchange(ctx, "resolve address", uverbs.CMResolveAddr, uverbs.Bytes(&address), uverbs.CMAddrResolved); err != nil {
		return asBindError(err, local)
	}
	route := uverbs.CMResolveRouteRequest{ID: o.id.number, TimeoutMS: resolveTimeoutMS}
	if err := o.exchange(ctx, "resolve route", uverbs.CMResolveRoute, uverbs.Bytes(&route), uverbs.CMRouteResolved); err != nil {
		return asSubnetError(err)
	}
	o.binding, err = o.id.binding(ctx)
	return err
}

// exchange sends a command and waits for the event that answers it.
func (o *Outgoing) exchange(ctx context.Context, name string, cmd uverbs.CMCommand, request []byte, answer uverbs.CMEventType) error {
	if err := o.id.command(ctx, name, cmd, request, nil); err != nil {
		return err
	}
	_, err := o.id.await(ctx, answer)
	return err
}

// Connect asks the peer for a connection, and returns its private data, padded
// with zeros except on iWARP. Establish then takes the connection, or Close turns
// it down; on iWARP the peer has it by then, and sees a disconnect. A
// host without RDMA never answers, and the kernel waits over a minute for it.
func (o *Outgoing) Connect(ctx context.Context, privateData []byte) (reply []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := o.request(ctx, privateData); err != nil {
		return nil, err
	}
	return o.Reply(ctx)
}

// Request is the first half of Connect: it sends the request.
func (o *Outgoing) Request(privateData []byte) error {
	return o.request(context.Background(), privateData)
}

func (o *Outgoing) request(ctx context.Context, privateData []byte) (err error) {
	request := uverbs.CMConnectParams{ID: o.id.number}
	if request.ConnParam, err = o.connParam(privateData, MaxConnectData); err != nil {
		return err
	}
	if o.iwarp != nil {
		o.id.connectInBackground(request)
		return nil
	}
	return asPartitionError(o.id.command(ctx, "connect", uverbs.CMConnect, uverbs.Bytes(&request), nil))
}

// Reply is the second half: it waits for the answer. The request outlives ctx,
// so Reply can be called again.
func (o *Outgoing) Reply(ctx context.Context) (privateData []byte, err error) {
	if o.iwarp != nil {
		return o.replyOnIWARP(ctx)
	}
	reply, err := o.id.await(ctx, uverbs.CMConnectResponse)
	return reply.privateData, err
}

// Establish completes the handshake. The queue pair can send when it returns.
func (o *Outgoing) Establish() error {
	if o.qp == nil {
		return errNotAttached
	}
	if o.iwarp != nil {
		return iwcm.Established(o.qp, o.reads.issued)
	}
	if err := o.activate(context.Background()); err != nil {
		return err
	}
	// An ACCEPT with no parameters sends the handshake's last message.
	return o.step(context.Background(), "establish", uverbs.CMAccept, uverbs.Bytes(&uverbs.CMAcceptRequest{ID: o.id.number}), nil)
}
