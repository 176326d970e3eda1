package cm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	// retries is one below the most, because Soft-RoCE takes 7 to mean for ever
	// and would never report a dead peer.
	retries = 6
	// maxAckTimeout is 2.1 s, with which the retries take 15 s.
	maxAckTimeout = 19
	// rnrRetries is for ever: a peer that has no receive posted is slow, not dead.
	rnrRetries = 7
	// rnrTimer is 0.64 ms, where the kernel would choose 655 ms.
	rnrTimer = 12
)

// A Conn is one end of a connection, from its handshake on. The steps of the
// handshake are for one goroutine; Close may be called from any.
type Conn struct {
	manager *Manager
	id      *id
	binding
	path PathOptions
	qp   *verbs.QP
	// iwarp is the queue pair's device, if that speaks iWARP.
	iwarp *verbs.Device
	reads reads
}

// LocalAddr returns the address of this end.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// RemoteAddr returns the address of the peer.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// Device returns the device on which the queue pair must be made. It belongs
// to the Manager.
func (c *Conn) Device() (*verbs.Device, error) { return c.manager.Device(c.deviceIndex) }

// Context is cancelled when the connection has ended, and context.Cause then
// says why. The queue pair is left as it is: Fail it to flush its requests. A peer
// that can no longer be reached does not end it: only a request that fails shows that.
func (c *Conn) Context() context.Context { return c.id.ended }

// Attach takes a new queue pair to where receives can be posted. The peer will
// be allowed to write through it, and on iWARP to read the regions that permit
// that. The caller still owns and closes it.
func (c *Conn) Attach(qp *verbs.QP) error {
	attr, err := c.attrFor(context.Background(), uverbs.QPInit)
	if err != nil {
		return err
	}
	device, err := c.Device()
	if err != nil {
		return err
	}
	access := verbs.RemoteWrite
	if device.Info().IWARP {
		c.iwarp, access = device, access|verbs.RemoteRead
	}
	if err := qp.Init(verbs.InitAttr{Port: verbs.Port(attr.PortNum), PKeyIndex: attr.PkeyIndex, Access: access}); err != nil {
		return err
	}
	c.qp = qp
	return nil
}

// Disconnect tells the peer that the connection is over. Context ends when the
// peer has answered, or has failed to.
func (c *Conn) Disconnect() error {
	return c.id.command(context.Background(), "disconnect", uverbs.CMDisconnect, uverbs.Bytes(&uverbs.CMDisconnectRequest{ID: c.id.number}), nil)
}

// Close frees the connection. If it is not over yet, the peer is sent one
// rejection or disconnect. Nothing can withdraw an iWARP request: Close waits for
// its outcome, and must then come before the Close of the queue pair.
func (c *Conn) Close() error { return c.id.destroy() }

func (c *Conn) attrFor(ctx context.Context, state uverbs.QPState) (attr uverbs.QPAttr, err error) {
	request := uverbs.CMInitQPAttrRequest{ID: c.id.number, QPState: uint32(state)}
	err = c.step(ctx, "get QP attributes", uverbs.CMInitQPAttr, uverbs.Bytes(&request), uverbs.Bytes(&attr))
	return attr, asPartitionError(err)
}

// activate takes the queue pair to where it can send, by the kernel's path.
func (c *Conn) activate(ctx context.Context) error {
	attr, err := c.attrFor(ctx, uverbs.QPRTR)
	if err != nil {
		return err
	}
	if err := c.checkPeer(attr.AHAttr); err != nil {
		return err
	}
	attr.AHAttr.TrafficClass = c.path.trafficClass(attr.AHAttr.TrafficClass)
	err = c.qp.ReadyToReceive(verbs.RecvAttr{
		Path:     pathOf(attr.AHAttr),
		MTU:      verbs.MTU(attr.PathMTU),
		PeerQP:   verbs.QPNumber(attr.DestQPNum),
		PeerPSN:  verbs.PSN(attr.RQPSN),
		RNRTimer: rnrTimer,
	})
	if err != nil {
		return err
	}
	if attr, err = c.attrFor(ctx, uverbs.QPRTS); err != nil {
		return err
	}
	// Our own counts, because the kernel's are the ones that the peer asked for.
	return c.qp.ReadyToSend(verbs.SendAttr{
		PSN: verbs.PSN(attr.SQPSN), AckTimeout: c.path.ackTimeout(attr.Timeout), Retries: retries, RNRRetries: rnrRetries,
	})
}

// checkPeer ties RemoteAddr, which a dialler only claims, to where packets go. On RoCE, whose
// paths have no LID, a GID is the address itself. InfiniBand's says nothing of it.
func (c *Conn) checkPeer(path uverbs.AHAttr) error {
	if path.DLID == 0 && path.DGID != c.remote.Addr().As16() {
		return fmt.Errorf("%w: it claims %v, and is %v", ErrFalseAddress, c.remote.Addr(), netip.AddrFrom16(path.DGID).Unmap())
	}
	return nil
}

func pathOf(attr uverbs.AHAttr) verbs.Path {
	return verbs.Path{
		Port:           verbs.Port(attr.PortNum),
		Global:         attr.IsGlobal != 0,
		DestGID:        attr.DGID,
		SourceGIDIndex: attr.SGIDIndex,
		FlowLabel:      attr.FlowLabel,
		HopLimit:       attr.HopLimit,
		TrafficClass:   attr.TrafficClass,
		DestLID:        attr.DLID,
		ServiceLevel:   attr.SL,
		SourcePathBits: attr.SrcPathBits,
		StaticRate:     attr.StaticRate,
	}
}

// How much private data fits in each message of the handshake.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
	MaxRejectData  = 148
)

func checkPrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("%d bytes of private data; the message holds %d", len(data), limit)
	}
	return nil
}

var errNotAttached = errors.New("no queue pair is attached")

// connParam is what this end tells the peer about itself.
func (c *Conn) connParam(privateData []byte, limit int) (uverbs.CMConnParam, error) {
	if c.qp == nil {
		return uverbs.CMConnParam{}, errNotAttached
	}
	param := uverbs.CMConnParam{
		QPNum: uint32(c.qp.Number()), FlowControl: 1, RetryCount: retries, RNRRetryCount: rnrRetries, Valid: 1,
	}
	if c.iwarp != nil {
		c.offerReads(&param)
	}
	param.PrivateDataLen = uint8(copy(param.PrivateData[:limit], privateData))
	return param, checkPrivateData(privateData, limit)
}

// step is a command that needs the handshake to be still going on. If it is not,
// the kernel says only EINVAL; and before Accept it sends no event either.
func (c *Conn) step(ctx context.Context, name string, cmd uverbs.CMCommand, request, indirect []byte) error {
	err := c.id.command(ctx, name, cmd, request, indirect)
	switch {
	case !errors.Is(err, syscall.EINVAL):
		return err
	case c.id.ended.Err() != nil:
		return context.Cause(c.id.ended)
	}
	return fmt.Errorf("the peer has given up, or the steps are out of order: %w", err)
}
