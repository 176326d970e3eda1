package verbs

import (
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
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
	// SendCQ and RecvCQ take the completions. They may be the same.
	SendCQ, RecvCQ *CQ
	// Capacity is the least that will do. The device may grant more.
	Capacity Capacity
	// OnEvent, if set, is called from another goroutine when the queue pair or
	// its device fails. It must not block.
	OnEvent func(Event)
}

// A QP is a reliable connected queue pair.
type QP struct {
	device   *Device
	name     objectName
	parents  parents
	number   QPNumber
	capacity Capacity

	// Each queue has its lock. To change what follows them takes both.
	sendMu, recvMu sync.Mutex
	backend        driver.QP // nil once closed
	state          uverbs.QPState
}

// CreateQP makes a queue pair, in the reset state.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	device := pd.device
	if err := config.check(device); err != nil {
		return nil, err
	}
	qp := &QP{
		device:  device,
		name:    device.events.add(handler{handle: config.OnEvent}),
		parents: parents{&pd.users, &config.SendCQ.users, &config.RecvCQ.users},
	}
	err := qp.parents.adopt(func() (err error) {
		qp.backend, err = device.backend.CreateQP(driver.QPRequest{PD: pd.backend, SendCQ: config.SendCQ.backend, RecvCQ: config.RecvCQ.backend, CreateQPRequest: uverbs.CreateQPRequest{
			UserHandle:   uint64(qp.name),
			PDHandle:     pd.backend.Handle,
			SendCQHandle: config.SendCQ.backend.Handle(),
			RecvCQHandle: config.RecvCQ.backend.Handle(),
			QPType:       uverbs.QPTypeRC,
			QPCaps: uverbs.QPCaps{
				MaxSendWR:     uint32(config.Capacity.SendDepth),
				MaxRecvWR:     uint32(config.Capacity.RecvDepth),
				MaxSendSGE:    uint32(config.Capacity.SendSegments),
				MaxRecvSGE:    uint32(config.Capacity.RecvSegments),
				MaxInlineData: uint32(config.Capacity.Inline),
			},
		}})
		return err
	})
	if err != nil {
		device.events.remove(qp.name)
		return nil, err
	}
	granted := qp.backend.Caps()
	qp.number = qp.backend.Number()
	qp.capacity = Capacity{
		SendDepth:    int(granted.MaxSendWR),
		RecvDepth:    int(granted.MaxRecvWR),
		SendSegments: int(granted.MaxSendSGE),
		RecvSegments: int(granted.MaxRecvSGE),
		Inline:       int(granted.MaxInlineData),
	}
	return qp, nil
}

func (c QPConfig) check(device *Device) error {
	if c.SendCQ == nil || c.RecvCQ == nil || c.SendCQ.device != device || c.RecvCQ.device != device {
		return fmt.Errorf("%w: a queue pair needs a SendCQ and a RecvCQ of its own device", ErrInvalid)
	}
	const maxInline = 1 << 16 // devices do not state theirs, and refuse far less
	for _, size := range []struct {
		name         string
		value, limit int
	}{
		{"SendDepth", c.Capacity.SendDepth, device.limits.QueueDepth},
		{"RecvDepth", c.Capacity.RecvDepth, device.limits.QueueDepth},
		{"SendSegments", c.Capacity.SendSegments, device.limits.Segments},
		{"RecvSegments", c.Capacity.RecvSegments, device.limits.Segments},
		{"Inline", c.Capacity.Inline, maxInline},
	} {
		if size.value < 0 || size.value > size.limit {
			return fmt.Errorf("%w: %s is %d; the range on %s is 0 to %d", ErrInvalid, size.name, size.value, device.info.Name, size.limit)
		}
	}
	return nil
}

// Number returns the number by which a peer addresses the queue pair.
func (qp *QP) Number() QPNumber { return qp.number }

// Capacity returns what the device has granted.
func (qp *QP) Capacity() Capacity { return qp.capacity }

// PostSend posts requests in order, with one doorbell. On an error, the count
// says how many were posted; the next is the one that failed.
func (qp *QP) PostSend(requests []SendRequest) (int, error) {
	qp.sendMu.Lock()
	defer qp.sendMu.Unlock()
	if err := qp.require(uverbs.QPRTS, "sending needs ReadyToSend"); err != nil {
		return 0, err
	}
	return postValid(requests, qp.checkSend, qp.backend.PostSend)
}

// PostRecv posts receives in order. On an error, the count says how many were
// posted; the next is the one that failed.
func (qp *QP) PostRecv(requests []RecvRequest) (int, error) {
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	if err := qp.require(uverbs.QPInit, "receiving needs Init"); err != nil {
		return 0, err
	}
	return postValid(requests, qp.checkRecv, qp.backend.PostRecv)
}

func (qp *QP) require(least uverbs.QPState, complaint string) error {
	switch {
	case qp.backend == nil:
		return ErrClosed
	case qp.state < least:
		return fmt.Errorf("%w: %s", ErrState, complaint)
	}
	return nil
}

// postValid posts the requests that come before the first invalid one.
func postValid[Request SendRequest | RecvRequest](
	requests []Request, check func(*Request) error, post func([]Request) (int, error),
) (int, error) {
	for i := range requests {
		if invalid := check(&requests[i]); invalid != nil {
			if posted, err := post(requests[:i]); err != nil {
				return posted, err
			}
			return i, invalid
		}
	}
	return post(requests)
}

func (qp *QP) checkSend(request *SendRequest) error {
	switch {
	case request.Op > OpSendImmediate:
		return fmt.Errorf("%w: unknown operation %d", ErrInvalid, request.Op)
	case request.Flags&^Signaled != 0:
		return fmt.Errorf("%w: unknown flags %#x", ErrInvalid, request.Flags)
	case len(request.Inline) > 0 && len(request.Segments) > 0:
		return fmt.Errorf("%w: both inline bytes and segments", ErrInvalid)
	case len(request.Inline) > qp.capacity.Inline:
		return fmt.Errorf("%w: %d inline bytes; the queue pair takes %d", ErrInvalid, len(request.Inline), qp.capacity.Inline)
	}
	return checkSegments(request.Segments, qp.capacity.SendSegments)
}

func (qp *QP) checkRecv(request *RecvRequest) error {
	return checkSegments(request.Segments, qp.capacity.RecvSegments)
}

func checkSegments(segments []Segment, limit int) error {
	const maxMessage = 1 << 31
	if len(segments) > limit {
		return fmt.Errorf("%w: %d segments; the queue pair takes %d", ErrInvalid, len(segments), limit)
	}
	if length := driver.Length(segments); length > maxMessage {
		return fmt.Errorf("%w: %d bytes; a message holds 2 GiB", ErrInvalid, length)
	}
	return nil
}

func (qp *QP) lockBoth() (unlock func()) {
	qp.sendMu.Lock()
	qp.recvMu.Lock()
	return func() {
		qp.recvMu.Unlock()
		qp.sendMu.Unlock()
	}
}

// Close destroys the queue pair. Requests that it holds may never complete.
func (qp *QP) Close() error {
	defer qp.lockBoth()()
	backend := qp.backend
	if backend == nil {
		return ErrClosed
	}
	qp.backend = nil
	defer qp.parents.leave()
	qp.device.events.remove(qp.name)
	return backend.Destroy()
}
