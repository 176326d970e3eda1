package emulator

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	maxBacklog = 1024
	hopLimit   = 64
	// cmAckTimeout is 268 ms, so that a stream's seven tries take about 2 s.
	cmAckTimeout = 16

	// A message of the handshake is repeated until it is answered. A peer that
	// can be reached has about a minute for that, as on Linux.
	repeatInterval = time.Second
	maxRepeats     = 64

	// How much private data each message of the handshake carries.
	requestData, replyData, rejectData = 56, 196, 148

	rejectedNoListener    = 8
	rejectedAsStale       = 10
	rejectedByApplication = 28
)

type cmState uint8

const (
	cmIdle cmState = iota
	cmBound
	cmListening
	cmAddrResolved
	cmRouteResolved
	cmRequestSent
	cmRequestReceived
	cmReplySent
	cmReplyReceived
	cmEstablished
	cmDisconnecting
	cmEnded
)

// A cmID is an id of rdma_cm: a listener, or one end of a connection.
type cmID struct {
	host   *Host
	device *device // the one with the local address; the first, until there is such
	file   *cmFile
	number uverbs.CMID
	uid    uint64
	state  cmState

	local, remote netip.AddrPort
	ownFamilyOnly bool
	typeOfService uint8 // a dialler's, which holds for both ends
	ackTimeout    uint8 // likewise on RoCE, where it sets the path's packet lifetime
	routed        bool  // it is a dialler's, and has resolved its route
	backlog       int   // how many more requests a listener's file may hold unread

	link                *link
	peer                *cmID
	ownParam, peerParam uverbs.CMConnParam
	psn                 uint32
	pkey                uint16 // that of the interface, when the id was given one

	repeats int
	alarm   alarm
}

func (h *Host) newID(file *cmFile, uid uint64) (*cmID, error) {
	number, err := h.ids.vacancy()
	if err != nil {
		return nil, err
	}
	id := &cmID{host: h, device: h.devices[0], file: file, number: uverbs.CMID(number), uid: uid}
	id.alarm = alarm{fabric: h.fabric, ring: id.repeat}
	// Any first sequence number will do that differs from the peer's.
	id.psn = (number<<8 | uint32(id.device.address.As16()[15])) % (1 << 24)
	h.ids.entries[number] = id
	return id, nil
}

// report queues an event. As on Linux, an id that has no uid yet gets none.
func (id *cmID) report(kind uverbs.CMEventType, status int32, param *uverbs.CMConnParam) {
	event := uverbs.CMEvent{UID: id.uid, ID: id.number, Event: kind, Status: status}
	if param != nil {
		event.Conn = *param
	}
	if id.uid != 0 {
		id.file.add(cmEvent{id, event})
	}
}

func (id *cmID) end(kind uverbs.CMEventType, status int32, param *uverbs.CMConnParam) {
	if id.state != cmEnded {
		id.state = cmEnded
		id.alarm.stop()
		id.report(kind, status, param)
	}
}

// expire returns what ends the id if a message is lost while it is in a state.
func (id *cmID) expire(state cmState, kind uverbs.CMEventType) func() {
	return func() {
		if id.state == state {
			id.end(kind, -int32(syscall.ETIMEDOUT), nil)
		}
	}
}

// ask sends a message that the peer has to answer, and enters the state of waiting.
func (id *cmID) ask(waiting cmState, arrive func()) {
	id.state = waiting
	id.alarm.set(time.Now().Add(repeatInterval))
	id.link.post(id.device, arrive, id.expire(waiting, uverbs.CMUnreachable))
}

// repeat is how an id finds out that its peer went away after the message arrived.
func (id *cmID) repeat() {
	if id.state != cmRequestSent && id.state != cmReplySent {
		return
	}
	if id.repeats++; id.repeats > maxRepeats {
		id.expire(id.state, uverbs.CMUnreachable)()
		return
	}
	id.ask(id.state, nil)
}

// padded returns a message as it arrives, which does not say how much was meant.
func padded(param uverbs.CMConnParam, size uint8) (*uverbs.CMConnParam, error) {
	if param.PrivateDataLen > size {
		return nil, syscall.EINVAL
	}
	clear(param.PrivateData[param.PrivateDataLen:])
	param.PrivateDataLen = size
	return &param, nil
}

func (id *cmID) bind(address netip.AddrPort) error {
	ip, port := address.Addr(), uint32(address.Port())
	switch {
	case id.state != cmIdle:
		return syscall.EINVAL
	case !ip.IsValid():
		return syscall.EAFNOSUPPORT
	case !ip.IsUnspecified() && id.host.deviceAt(ip) == nil:
		return syscall.EADDRNOTAVAIL
	case !ip.IsUnspecified() && id.host.deviceAt(ip).removed:
		return syscall.ENODEV
	case port > 0 && port < 1024 && id.host.unprivileged:
		return syscall.EACCES
	case port == 0:
		var err error
		if port, err = id.host.ports.vacancy(); err != nil {
			return syscall.EADDRNOTAVAIL
		}
	}
	for _, holder := range id.host.ports.entries[port] {
		if held := holder.local.Addr(); ip.IsUnspecified() || held.IsUnspecified() {
			return syscall.EADDRNOTAVAIL // which is what Linux calls this clash
		} else if held == ip {
			return syscall.EADDRINUSE
		}
	}
	id.host.ports.entries[port] = append(id.host.ports.entries[port], id)
	id.state, id.local = cmBound, netip.AddrPortFrom(ip, uint16(port))
	id.device = cmp.Or(id.host.deviceAt(ip), id.device)
	return nil
}

func (id *cmID) unbind() {
	ports, port := id.host.ports.entries, uint32(id.local.Port())
	if ports[port] = slices.DeleteFunc(ports[port], func(holder *cmID) bool { return holder == id }); len(ports[port]) == 0 {
		delete(ports, port)
	}
}

func (id *cmID) listen(backlog uint32) error {
	if id.state != cmBound {
		return syscall.EINVAL
	}
	if backlog == 0 || backlog > maxBacklog {
		backlog = maxBacklog
	}
	id.state, id.backlog = cmListening, int(backlog)
	return nil
}

func (id *cmID) resolveAddr(local, remote netip.AddrPort) error {
	if id.state == cmBound {
		local = id.local
	}
	own := local.Addr()
	if !own.IsValid() || own.IsUnspecified() {
		own = SourceAddress(id.host.addresses(), remote.Addr())
	}
	if !local.IsValid() {
		local = netip.AddrPortFrom(own, 0)
	}
	if !own.IsValid() || remote.Addr().Is4() != own.Is4() {
		return syscall.ENETUNREACH
	}
	if d := id.host.deviceAt(own); d != nil && d.removed {
		id.report(uverbs.CMAddrError, -int32(syscall.ENODEV), nil)
		return nil
	}
	if id.state != cmBound {
		if err := id.bind(local); err != nil {
			return err
		}
	}
	id.device = id.host.deviceAt(own)
	if id.link = id.device.linkTo(remote.Addr().As16()); id.link == nil || !id.device.onSameNetwork(id.link.otherEnd(id.device)) {
		id.report(uverbs.CMAddrError, -int32(syscall.EHOSTUNREACH), nil)
		return nil
	}
	id.state, id.local, id.remote = cmAddrResolved, netip.AddrPortFrom(own, id.local.Port()), remote
	id.pkey = id.device.port.interfaceKey
	id.report(uverbs.CMAddrResolved, 0, nil)
	return nil
}

func (id *cmID) resolveRoute() error {
	if id.state != cmAddrResolved {
		return syscall.EINVAL
	}
	if !id.device.port.admits(id.pkey, id.link.otherEnd(id.device)) {
		id.report(uverbs.CMRouteError, -int32(syscall.EINVAL), nil) // the subnet manager has no such record
		return nil
	}
	id.state, id.routed = cmRouteResolved, true
	id.report(uverbs.CMRouteResolved, 0, nil)
	return nil
}

func (id *cmID) connect(param uverbs.CMConnParam) error {
	request, err := padded(param, requestData)
	if err != nil || param.Valid == 0 || id.state != cmRouteResolved {
		return syscall.EINVAL
	}
	if _, err := id.device.port.indexOf(id.pkey); err != nil {
		return err
	}
	if id.ownParam = param; id.device.model.IWARP {
		request = &param // with no padding
	}
	id.ask(cmRequestSent, func() { id.link.otherEnd(id.device).takeRequest(id, request) })
	return nil
}

func (d *device) takeRequest(from *cmID, request *uverbs.CMConnParam) {
	h := d.host
	if from.state != cmRequestSent {
		return // it has given up, and so has stopped repeating the request
	}
	if !from.device.port.admits(from.pkey, d) {
		return // the port drops the packet
	}
	if h.staleRequests > 0 { // Linux looks for this before it looks for a listener
		h.staleRequests--
		from.link.post(d, func() { from.end(uverbs.CMRejected, rejectedAsStale, nil) }, nil)
		return
	}
	listener := h.listenerAt(from.remote)
	if listener == nil || !samePartition(from.pkey, d.port.interfaceKey) {
		from.link.post(d, func() { from.end(uverbs.CMRejected, rejectedNoListener, nil) }, nil)
		return
	}
	var id *cmID
	if listener.backlog > 0 {
		id, _ = h.newID(listener.file, 0)
	}
	if id == nil {
		return // Linux too is silent
	}
	id.state, id.device, id.local, id.remote = cmRequestReceived, d, from.remote, from.local
	if claimed := from.host.claimed; claimed.IsValid() {
		id.remote = netip.AddrPortFrom(claimed, from.local.Port())
	}
	id.link, id.peer, id.peerParam, from.peer = from.link, from, *request, id
	if id.pkey = from.pkey; !d.port.infiniBand() {
		id.ackTimeout = from.ackTimeout
	}
	listener.backlog--
	listener.file.add(cmEvent{listener, uverbs.CMEvent{UID: listener.uid, ID: id.number, Event: uverbs.CMConnectRequest, Conn: *request}})
}

// listenerAt returns nil if nobody listens.
func (h *Host) listenerAt(address netip.AddrPort) *cmID {
	for _, id := range h.ports.entries[uint32(address.Port())] {
		if id.listensOn(address.Addr()) {
			return id
		}
	}
	return nil
}

func (id *cmID) listensOn(ip netip.Addr) bool {
	bound := id.local.Addr()
	return id.state == cmListening && (bound == ip || bound.IsUnspecified() && (bound.Is4() == ip.Is4() || bound.Is6() && !id.ownFamilyOnly))
}

func (id *cmID) accept(uid uint64, param uverbs.CMConnParam) error {
	if id.device.model.IWARP {
		return id.acceptIWARP(uid, param)
	}
	peer := id.peer
	if id.state == cmReplyReceived && param.Valid == 0 {
		id.state = cmEstablished
		id.link.post(id.device, func() {
			if peer.state == cmReplySent {
				peer.state = cmEstablished
				peer.report(uverbs.CMEstablished, 0, nil)
			}
		}, nil)
		return nil
	}
	reply, err := padded(param, replyData)
	if err != nil || param.Valid == 0 || id.state != cmRequestReceived {
		return syscall.EINVAL
	}
	id.uid = uid
	id.ask(cmReplySent, func() {
		if peer.state == cmRequestSent {
			peer.state, peer.peerParam = cmReplyReceived, *reply
			peer.report(uverbs.CMConnectResponse, 0, reply)
		}
	})
	return nil
}

func (id *cmID) reject(param uverbs.CMConnParam) error {
	rejection, err := padded(param, rejectData)
	if err != nil || !slices.Contains([]cmState{cmRequestSent, cmRequestReceived, cmReplySent, cmReplyReceived}, id.state) {
		return syscall.EINVAL
	}
	id.state = cmEnded
	if id.peer != nil {
		id.link.post(id.device, func() { id.peer.end(uverbs.CMRejected, rejectedByApplication, rejection) }, nil)
	}
	return nil
}

func (id *cmID) disconnect() error {
	switch {
	case id.peer != nil && (id.state == cmEnded || id.state == cmDisconnecting):
		return nil
	case id.state != cmEstablished:
		return syscall.EINVAL
	}
	id.state = cmDisconnecting
	unanswered := id.expire(cmDisconnecting, uverbs.CMDisconnected)
	id.link.post(id.device, func() {
		id.peer.end(uverbs.CMDisconnected, 0, nil)
		id.link.post(id.peer.device, func() { id.end(uverbs.CMDisconnected, 0, nil) }, unanswered)
	}, unanswered)
	return nil
}

// hangUp tells the peer, and reports nothing more.
func (id *cmID) hangUp() {
	id.uid = 0
	if id.disconnect() != nil {
		_ = id.reject(uverbs.CMConnParam{}) // fails if there is nobody to tell
	}
	id.state = cmEnded
	id.alarm.stop()
}

func (id *cmID) destroy() {
	id.hangUp()
	for _, unread := range id.file.withdraw(id) {
		if child := id.host.ids.entries[uint32(unread.ID)]; unread.Event == uverbs.CMConnectRequest && child != nil {
			child.destroy()
		}
	}
	id.unbind()
	delete(id.host.ids.entries, uint32(id.number))
}

// qpAttr answers INIT_QP_ATTR.
func (id *cmID) qpAttr(state uverbs.QPState) (attr uverbs.QPAttr, err error) {
	attr = uverbs.QPAttr{QPAttrMask: uverbs.QPAttrState | required[RC][state], PortNum: onlyPort}
	met := id.state >= cmRequestReceived && id.state <= cmEstablished
	if !met && (state != uverbs.QPInit || id.state < cmAddrResolved || id.state > cmRequestSent) {
		return attr, syscall.EINVAL
	}
	switch state {
	case uverbs.QPInit:
		if met {
			attr.QPAccessFlags = uint32(remoteWrite)
		}
		attr.PkeyIndex, err = id.device.port.indexOf(id.pkey)
	case uverbs.QPRTR:
		attr.AHAttr, attr.PathMTU = id.device.port.pathTo(&id.peer.device.port)
		attr.AHAttr.TrafficClass = max(id.typeOfService, id.peer.typeOfService)
		attr.DestQPNum, attr.RQPSN = id.peerParam.QPNum, id.peer.psn
	case uverbs.QPRTS:
		attr.SQPSN, attr.Timeout = id.psn, cmp.Or(id.ackTimeout, cmAckTimeout)
		attr.RetryCnt, attr.RNRRetry = id.peerParam.RetryCount, id.peerParam.RNRRetryCount
	default:
		return attr, syscall.EINVAL
	}
	return attr, err
}
