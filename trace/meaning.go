package trace

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func always(step Step) meaning {
	return func(_ *tracker, _ *record, e *Event) bool {
		e.Step = step
		return true
	}
}

// managerEvents leaves out multicast, and the end of time-wait.
var managerEvents = map[uverbs.CMEventType]struct {
	step   Step
	reason string
}{
	uverbs.CMAddrResolved:    {step: AddressResolved},
	uverbs.CMRouteResolved:   {step: RouteResolved},
	uverbs.CMConnectRequest:  {step: RequestReceived},
	uverbs.CMConnectResponse: {step: ReplyReceived},
	uverbs.CMEstablished:     {step: Established},
	uverbs.CMDisconnected:    {step: Disconnected},
	uverbs.CMRejected:        {step: Rejected},
	uverbs.CMAddrError:       {Failed, "no RDMA device reaches the address"},
	uverbs.CMRouteError:      {Failed, "no route to the peer"},
	uverbs.CMConnectError:    {Failed, "the handshake failed"},
	uverbs.CMUnreachable:     {Failed, "the peer did not answer"},
	uverbs.CMDeviceRemoval:   {Failed, "the device was removed"},
}

func managerEvent(t *tracker, r *record, e *Event) bool {
	known, ok := managerEvents[uverbs.CMEventType(r.Kind)]
	if !ok || known.step == RequestReceived && r.Local.addrPort().IsValid() && r.Remote.addrPort().Port() == 0 {
		return false // a wildcard listener repeats each request under its own id
	}
	if c := t.open[r.ID]; uverbs.CMEventType(r.Kind) == uverbs.CMUnreachable && c != nil && (c.lastStep == ReplyReceived || c.lastStep == Established) {
		return false // a neighbour's entry has changed, and the connection goes on
	}
	e.Step, e.Reason, e.Code = known.step, known.reason, int(r.Status)
	switch {
	case r.Status < 0 && e.Reason != "":
		e.Reason += ": " + syscall.Errno(-r.Status).Error()
	case r.Status < 0:
		e.Reason = syscall.Errno(-r.Status).Error()
	case e.Step == Rejected:
		e.Reason = rejectReason(r.Status)
	}
	if r.DataLength > 0 {
		e.PrivateData = bytes.Clone(r.Data[:r.DataLength])
	}
	return true
}

// idClosed leaves out the ids that librdmacm makes only to probe the kernel.
func idClosed(t *tracker, r *record, e *Event) bool {
	e.Step = Closed
	return r.Local.addrPort().IsValid() || r.QP != 0 || t.open[r.ID] != nil
}

func disconnectSent(_ *tracker, r *record, e *Event) bool {
	e.Step = DisconnectSent
	return r.LowerID == r.LowerOfID
}

// rejectReasons are those of InfiniBand's codes that are met in practice.
var rejectReasons = map[cm.RejectReason]string{
	1:                "no queue pair is available",
	3:                "out of resources",
	4:                "the dialler gave up waiting",
	5:                "the request is not supported",
	6:                "no such connection",
	cm.NoListener:    "no listener on that port",
	9:                "wrong type of queue pair",
	10:               "a stale connection has the same queue pair",
	12:               "wrong GID",
	13:               "wrong LID",
	14:               "wrong service level",
	15:               "wrong traffic class",
	24:               "redirected to another connection manager",
	25:               "redirected to another port",
	26:               "the path's MTU is not supported",
	27:               "too many RDMA reads were asked for",
	cm.ByApplication: "turned down by the application",
	35:               "a vendor's option is not supported",
}

func rejectReason(code int32) string {
	if reason, ok := rejectReasons[cm.RejectReason(code)]; ok {
		return reason
	}
	return fmt.Sprintf("InfiniBand reject reason %d", code)
}

func rejectionSent(_ *tracker, r *record, e *Event) bool {
	e.Step, e.Code, e.Reason = RejectionSent, int(r.Status), rejectReason(r.Status)
	if r.LowerID != r.LowerOfID {
		disown(r, e)
		if cm.RejectReason(e.Code) == cm.ByApplication { // no application has seen it
			e.Reason = "no listener took the request"
		}
	}
	return true
}

func iwarpRejectionSent(_ *tracker, _ *record, e *Event) bool {
	e.Step, e.Reason = RejectionSent, rejectReasons[cm.ByApplication]
	return true
}

// The kernel calls a request unmatched if it has no listener, or is stale, or is
// a harmless duplicate. In the first two cases the same thread has just rejected it.

func rejectionIssued(t *tracker, r *record, _ *Event) bool {
	t.rejecting[r.Thread] = true
	return false
}

func requestUnmatched(t *tracker, r *record, e *Event) bool {
	rejected := t.rejecting[r.Thread]
	delete(t.rejecting, r.Thread)
	disown(r, e)
	e.Step, e.Reason = RejectionSent, "no listener on that port, or a stale request"
	return rejected
}

// disown describes a request that has no rdma_cm id by what ib_cm knows of it, and
// clears the rest of the record.
func disown(r *record, e *Event) {
	const (
		ipServices = 1 // the top five bytes of a service ID whose last two are a port
		pathRoCE   = 2 // RDMA_AH_ATTR_TYPE_ROCE, whose GIDs are IP addresses
	)
	anywhere := netip.IPv6Unspecified()
	if peer := netip.AddrFrom16(r.PeerGID).Unmap(); r.PathType == pathRoCE {
		e.Remote = netip.AddrPortFrom(peer, 0)
		if peer.Is4() {
			anywhere = netip.IPv4Unspecified()
		}
	}
	if service := binary.BigEndian.Uint64(r.Service[:]); service>>24 == ipServices {
		e.Local = netip.AddrPortFrom(anywhere, uint16(service))
	}
	*r = record{Time: r.Time, Device: r.Device}
}

func deviceError(_ *tracker, r *record, e *Event) bool {
	const cqOverrun = 0
	e.Step = QPError
	switch kind := verbs.EventType(r.Kind); kind {
	case cqOverrun, verbs.QPFatal, verbs.QPInvalidRequest, verbs.QPAccessError:
		e.Reason = kind.String()
	}
	return e.Reason != ""
}

func failedRequest(_ *tracker, r *record, e *Event) bool {
	if r.PID == 0 {
		r.QP = 0 // the kernel's own completions have a pointer there
	}
	e.Step, e.Code, e.Reason = QPError, int(r.Status), verbs.Status(r.Status).String()
	return true
}

// refusedRequest is the far side of a failed request, in the words that an
// adapter's event would have.
func refusedRequest(_ *tracker, r *record, e *Event) bool {
	e.Step, e.Code = QPError, int(r.Status)
	switch status := verbs.Status(r.Status); status {
	case verbs.RemoteAccessError:
		e.Reason = verbs.QPAccessError.String()
	case verbs.RemoteInvalidRequest:
		e.Reason = verbs.QPInvalidRequest.String()
	default:
		e.Reason = status.String()
	}
	return true
}
