package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/iwcm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Capacity is the size of a queue pair.
type Capacity struct {
	// SendDepth and RecvDepth are how many requests each queue holds.
	SendDepth, RecvDepth int
	// SendSegments and RecvSegments are how many segments a request can have.
	SendSegments, RecvSegments int
	// Inline is how many bytes a request can carry inline.
	Inline int
}

// QPConfig describes a queue pair to be made.
type QPConfig struct {
	Type QPType
	// SendCQ and RecvCQ take the completions. They may be the same. An XRCSend
	// queue pair has no RecvCQ.
	SendCQ, RecvCQ *CQ
	// SRQ, if set, stands in for the queue pair's own receive queue.
	SRQ *SRQ
	// Capacity is the least that will do. The device may grant more.
	Capacity Capacity
	// AcceptLessInline halves Capacity.Inline, down to 0, while the device
	// refuses it. No device states its limit.
	AcceptLessInline bool
	// SignalAll treats every request as Signaled.
	SignalAll bool
	// OnEvent, if set, is called from another goroutine with the events of the
	// queue pair, and when its device fails. It must not block.
	OnEvent func(Event)
}

// A QP is a queue pair.
type QP struct {
	device   *Device
	name     objectName
	parents  parents
	kind     QPType
	number   QPNumber
	capacity Capacity
	receives bool // it has a receive queue of its own
	iwcmHandler

	// commandMu is held across each command, which can be slow. Posts never take it.
	commandMu sync.Mutex
	given     uint32 // the attributes that it has had since it was reset

	// Each queue has its lock. To change what follows takes commandMu, and then both.
	sendMu, recvMu sync.Mutex
	backend        driver.QP // nil once closed
	state          QPState
	ops            opSet // what may be sent now
}

// CreateQP makes a queue pair, in the reset state.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	device := pd.device
	if err := config.check(device); err != nil {
		return nil, err
	}
	if config.Type == XRCSend {
		config.RecvCQ = config.SendCQ
	}
	qp := &QP{
		device:   device,
		parents:  parents{&pd.users, &config.SendCQ.users, &config.RecvCQ.users},
		kind:     config.Type,
		receives: config.SRQ == nil && config.Type != XRCSend,
	}
	if config.SRQ != nil {
		qp.parents = append(qp.parents, &config.SRQ.users)
	}
	if !qp.receives {
		config.Capacity.RecvDepth, config.Capacity.RecvSegments = 0, 0
	}
	var request driver.QPRequest
	err := qp.create(config.OnEvent, func() (driver.QP, error) {
		request = config.request(pd, qp.name)
		return device.createQP(&request, config.AcceptLessInline)
	})
	if err != nil {
		return nil, err
	}
	if accepted := int(request.MaxInlineData); accepted < config.Capacity.Inline {
		// A ring may have room for more, but that comes close to what was refused.
		qp.capacity.Inline = min(qp.capacity.Inline, accepted)
	}
	return qp, nil
}

// create finishes a QP with the back end's part, which build makes.
func (qp *QP) create(onEvent func(Event), build func() (driver.QP, error)) error {
	qp.name = qp.device.events.add(handler{handle: onEvent})
	err := qp.parents.adopt(func() (err error) {
		qp.backend, err = build()
		return err
	})
	if err != nil {
		qp.device.events.remove(qp.name)
		return err
	}
	granted := qp.backend.Caps()
	qp.number, qp.iwcmHandler = qp.backend.Number(), iwcm.NewHandler(qp.established)
	qp.capacity = Capacity{
		SendDepth: int(granted.MaxSendWR), SendSegments: int(granted.MaxSendSGE), Inline: int(granted.MaxInlineData),
	}
	if qp.receives {
		qp.capacity.RecvDepth, qp.capacity.RecvSegments = int(granted.MaxRecvWR), int(granted.MaxRecvSGE)
	}
	return nil
}

// createQP leaves in the request the inline size that was accepted.
func (d *Device) createQP(request *driver.QPRequest, acceptLessInline bool) (driver.QP, error) {
	const leastUsefulInline = 16
	for {
		qp, err := d.context().CreateQP(*request)
		refused := errors.Is(err, syscall.EINVAL) || errors.Is(err, ErrInvalid)
		switch {
		case err == nil:
			return qp, nil
		case refused && acceptLessInline && request.MaxInlineData > 0:
			// Limits tend to be powers of two, so try the next one down.
			if request.MaxInlineData = 1 << bits.Len32(request.MaxInlineData-1) / 2; request.MaxInlineData < leastUsefulInline {
				request.MaxInlineData = 0
			}
		case errors.Is(err, syscall.EINVAL):
			return nil, fmt.Errorf("%w: %s refuses a queue pair of this type and size, with %d inline bytes: %w",
				ErrInvalid, d.info.Name, request.MaxInlineData, err)
		case request.QPType == uverbs.QPTypeRawPacket && errors.Is(err, syscall.EPERM):
			return nil, fmt.Errorf("a raw packet queue pair needs CAP_NET_RAW: %w", err)
		default:
			return nil, d.ringError(err)
		}
	}
}

func (c QPConfig) request(pd *PD, name objectName) driver.QPRequest {
	request := driver.QPRequest{
		PD: pd.backend, SendCQ: c.SendCQ.backend, RecvCQ: c.RecvCQ.backend,
		CreateQPRequest: uverbs.CreateQPRequest{
			UserHandle:   uint64(name),
			PDHandle:     pd.backend.Handle,
			SendCQHandle: c.SendCQ.backend.Handle(),
			RecvCQHandle: c.RecvCQ.backend.Handle(),
			QPType:       qpTypes[c.Type].kernel,
			QPCaps: uverbs.QPCaps{
				MaxSendWR:     uint32(c.Capacity.SendDepth),
				MaxRecvWR:     uint32(c.Capacity.RecvDepth),
				MaxSendSGE:    uint32(c.Capacity.SendSegments),
				MaxRecvSGE:    uint32(c.Capacity.RecvSegments),
				MaxInlineData: uint32(c.Capacity.Inline),
			},
		},
	}
	if c.SRQ != nil {
		request.SRQ, request.SRQHandle, request.IsSRQ = c.SRQ.backend, c.SRQ.backend.Handle(), 1
	}
	if c.SignalAll {
		request.SQSigAll = 1
	}
	return request
}

func (c QPConfig) check(device *Device) error {
	switch {
	case c.Type >= xrcRecv:
		return fmt.Errorf("%w: unknown queue pair type %d", ErrInvalid, c.Type)
	case c.Type == XRCSend && (c.RecvCQ != nil || c.SRQ != nil):
		return fmt.Errorf("%w: an XRCSend queue pair takes no RecvCQ and no SRQ", ErrInvalid)
	case !device.owns(c.SendCQ) || c.Type != XRCSend && !device.owns(c.RecvCQ):
		return fmt.Errorf("%w: a queue pair needs a SendCQ and a RecvCQ of its own device", ErrInvalid)
	case c.SRQ != nil && (c.SRQ.device != device || c.SRQ.xrcCQ != nil):
		return fmt.Errorf("%w: a queue pair's SRQ must be of its own device, and not for XRC", ErrInvalid)
	}
	const maxInline = 1 << 16 // devices do not state theirs, and refuse far less
	return errors.Join(
		device.checkRange("SendDepth", c.Capacity.SendDepth, 0, device.limits.QueueDepth),
		device.checkRange("RecvDepth", c.Capacity.RecvDepth, 0, device.limits.QueueDepth),
		device.checkRange("SendSegments", c.Capacity.SendSegments, 0, device.limits.Segments),
		device.checkRange("RecvSegments", c.Capacity.RecvSegments, 0, device.limits.Segments),
		device.checkRange("Inline", c.Capacity.Inline, 0, maxInline),
	)
}

// Number returns the number by which a peer addresses the queue pair.
func (qp *QP) Number() QPNumber { return qp.number }

// Capacity returns what the device has granted.
func (qp *QP) Capacity() Capacity { return qp.capacity }

func (qp *QP) lockCommands() (unlock func()) {
	qp.commandMu.Lock()
	return qp.commandMu.Unlock
}

func (qp *QP) lockPosts() (unlock func()) {
	qp.sendMu.Lock()
	qp.recvMu.Lock()
	return func() {
		qp.recvMu.Unlock()
		qp.sendMu.Unlock()
	}
}

// Close destroys the queue pair. Requests that it holds may never complete, and
// its completions that have not been polled may be lost.
func (qp *QP) Close() error {
	defer qp.lockCommands()()
	backend := qp.backend
	if backend == nil {
		return ErrClosed
	}
	unlock := qp.lockPosts()
	qp.backend, qp.ops = nil, 0
	unlock()

	defer qp.parents.leave()
	qp.device.events.remove(qp.name)
	return backend.Destroy()
}
