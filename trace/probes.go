package trace

import "slices"

// A probe is a place in the kernel, and what to copy from there into a record.
//
// Every record names its owner. The thread that runs a probe is mostly a worker
// of the kernel, but resource tracking keeps the owner's task in each id, QP and
// CQ, and an accepted id inherits its listener's. So ownership is right even for
// connections older than the trace, and after events were lost.
type probe struct {
	module string
	// One of these is set. A function is probed only where no tracepoint exists, and
	// may be missing: shows then says what the trace lacks.
	tracepoint, function string
	shows                string

	meaning meaning
	copies  []transfer
	// onlyFailures drops a record in the kernel unless its Status is a completion's
	// failure, other than a flush.
	onlyFailures bool
}

// A meaning turns a record into an event's step and reason. It may correct the
// record, and returns false if there is nothing to tell.
type meaning func(*tracker, *record, *Event) bool

// A transfer fills one field of the record.
type transfer struct {
	to   slot
	from place
	mode mode
}

type mode int

const (
	// value copies what is at the place, or as much of it as fits.
	value mode = iota
	// text copies the string that the place points to.
	text
	// counted copies DataLength bytes from where the place points.
	counted
)

func copyOf[T any](field *T, from place) transfer { return transfer{slotOf(field), from, value} }

func owner(resource place) []transfer {
	return []transfer{
		copyOf(&layout.PID, resource.dot("res.task.tgid")),
		copyOf(&layout.Process, resource.dot("res.task.group_leader.comm")),
		{slotOf(&layout.KernelOwner), resource.dot("res.kern_name"), text},
	}
}

// connection copies all about an rdma_cm id. The public struct rdma_cm_id is the
// head of the private one, so a pointer to either will do.
func connection(pointer place, more ...transfer) []transfer {
	id := pointer.as("rdma_cm", "rdma_id_private")
	return append(append(owner(id),
		copyOf(&layout.ID, pointer),
		copyOf(&layout.Internal, id.dot("internal_id")),
		copyOf(&layout.Local, id.dot("id.route.addr.src_addr")),
		copyOf(&layout.Remote, id.dot("id.route.addr.dst_addr")),
		copyOf(&layout.Device, id.dot("id.device.name")),
		copyOf(&layout.QP, id.dot("qp_num")),
	), more...)
}

// connectionAbove copies the rdma_cm id that an ib_cm id may belong to.
func connectionAbove(lowerID place) []transfer {
	above := lowerID.as("ib_cm", "ib_cm_id").dot("context")
	return connection(above,
		copyOf(&layout.LowerID, lowerID),
		copyOf(&layout.LowerOfID, above.as("rdma_cm", "rdma_id_private").dot("cm_id.ib")))
}

// queue copies all about a QP or CQ.
func queue(q place, more ...transfer) []transfer {
	return append(append(owner(q), copyOf(&layout.Device, q.dot("device.name"))), more...)
}

// request copies what ib_cm knows of a request that rdma_cm has not taken.
func request(lowerID place) []transfer {
	id := lowerID.as("ib_cm", "cm_id_private")
	return []transfer{
		copyOf(&layout.Service, id.dot("id.service_id")),
		copyOf(&layout.Device, id.dot("id.device.name")),
		copyOf(&layout.PathType, id.dot("av.ah_attr.type")),
		copyOf(&layout.PeerGID, id.dot("av.ah_attr.grh.dgid")),
	}
}

var probes = func() []probe {
	var (
		first, second, third = argument(0), argument(1), argument(2)

		cmEvent     = second.as("rdma_cm", "rdma_cm_event")
		aboveIWARP  = first.as("iw_cm", "iw_cm_id").dot("context")
		deviceEvent = first.as("ib_uverbs", "ib_event")
		rxeQP       = first.as("rdma_rxe", "rxe_qp")
		rxeCQE      = second.as("rdma_rxe", "rxe_cqe")
	)
	return []probe{
		{module: "rdma_cm", tracepoint: "cm_event_handler", meaning: managerEvent, copies: connection(first,
			copyOf(&layout.Kind, cmEvent.dot("event")),
			copyOf(&layout.Status, cmEvent.dot("status")),
			copyOf(&layout.DataLength, cmEvent.dot("param.conn.private_data_len")),
			transfer{slotOf(&layout.Data), cmEvent.dot("param.conn.private_data"), counted})},
		{module: "rdma_cm", tracepoint: "cm_send_req", meaning: always(RequestSent), copies: connection(first)},
		{module: "rdma_cm", tracepoint: "cm_send_rep", meaning: always(ReplySent), copies: connection(first)},
		{module: "rdma_cm", tracepoint: "cm_send_rtu", meaning: always(Established), copies: connection(first)},
		{module: "rdma_cm", tracepoint: "cm_id_destroy", meaning: idClosed, copies: connection(first)},

		// rdma_cm's own tracepoints miss what the kernel sends by itself, and have no reason.
		{module: "ib_cm", tracepoint: "icm_send_dreq", meaning: disconnectSent, copies: connectionAbove(first)},
		{module: "ib_cm", tracepoint: "icm_send_rej", meaning: rejectionSent, copies: slices.Concat(
			connectionAbove(first), request(first), []transfer{copyOf(&layout.Status, second)})},
		{module: "ib_cm", tracepoint: "icm_issue_rej", meaning: rejectionIssued},
		{module: "ib_cm", tracepoint: "icm_no_listener_err", meaning: requestUnmatched, copies: request(first)},

		{
			module: "rdma_cm", function: "rdma_resolve_addr", shows: "the start of a dial", meaning: always(Resolving),
			copies: connection(first, copyOf(&layout.Remote, third.as("rdma_cm", "sockaddr_in6").target())),
		},
		{module: "rdma_cm", function: "rdma_listen", shows: "new listeners", meaning: always(Listening), copies: connection(first)},

		{module: "iw_cm", function: "iw_cm_connect", shows: "iWARP's requests", meaning: always(RequestSent), copies: connection(aboveIWARP)},
		{module: "iw_cm", function: "iw_cm_accept", shows: "iWARP's replies", meaning: always(ReplySent), copies: connection(aboveIWARP)},
		{module: "iw_cm", function: "iw_cm_reject", shows: "iWARP's rejections", meaning: iwarpRejectionSent, copies: connection(aboveIWARP)},
		{module: "iw_cm", function: "iw_cm_disconnect", shows: "iWARP's disconnects", meaning: always(DisconnectSent), copies: connection(aboveIWARP)},

		{
			module: "ib_uverbs", function: "ib_uverbs_qp_event_handler", shows: "adapters' QP errors", meaning: deviceError,
			copies: queue(deviceEvent.dot("element.qp"),
				copyOf(&layout.QP, deviceEvent.dot("element.qp.qp_num")), copyOf(&layout.Kind, deviceEvent.dot("event"))),
		},
		{
			module: "ib_uverbs", function: "ib_uverbs_cq_event_handler", shows: "CQ overruns", meaning: deviceError,
			copies: queue(deviceEvent.dot("element.cq"), copyOf(&layout.Kind, deviceEvent.dot("event"))),
		},

		// Soft-RoCE raises no event when a QP fails, but its completions pass through the kernel.
		{
			module: "rdma_rxe", function: "rxe_cq_post", shows: "Soft-RoCE's failed requests", meaning: failedRequest, onlyFailures: true,
			copies: queue(first.as("rdma_rxe", "rxe_cq").dot("ibcq"),
				copyOf(&layout.QP, rxeCQE.dot("uibwc.qp_num")), copyOf(&layout.Status, rxeCQE.dot("uibwc.status"))),
		},
		{
			module: "rdma_rxe", function: "rxe_qp_error", shows: "requests that Soft-RoCE refuses", meaning: refusedRequest, onlyFailures: true,
			copies: queue(rxeQP.dot("ibqp"),
				copyOf(&layout.QP, rxeQP.dot("ibqp.qp_num")), copyOf(&layout.Status, rxeQP.dot("resp.status"))),
		},
	}
}()
