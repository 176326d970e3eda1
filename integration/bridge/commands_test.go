//go:build linux && amd64

package bridge

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A handler answers one command. Its sizes divide a provider's bytes into the generic
// part and the driver's.
type handler struct {
	requestSize, responseSize int
	run                       func(f *file, request, response []byte, private uverbs.Private) error
}

func handle[Request, Response any](run func(*file, Request, uverbs.Private) (Response, error)) handler {
	return handler{
		len(uverbs.Bytes(new(Request))), len(uverbs.Bytes(new(Response))),
		func(f *file, requestBytes, responseBytes []byte, private uverbs.Private) error {
			var request Request
			copy(uverbs.Bytes(&request), requestBytes)
			response, err := run(f, request, private)
			copy(responseBytes, uverbs.Bytes(&response))
			return err
		},
	}
}

type (
	none struct{}
	// bare is a request that has only the address of its response.
	bare uint64
)

const extended = 1 << 31

var handlers = map[uverbs.Command]handler{
	uverbs.CmdGetContext:          handle((*file).getContext),
	uverbs.CmdWriteGetContext:     handle((*file).getContextWithEvents),
	uverbs.CmdAllocAsyncEvent:     handle((*file).openEvents),
	uverbs.CmdQueryDevice:         handle((*file).queryDevice),
	uverbs.CmdQueryPort:           handle((*file).queryPort),
	uverbs.CmdAllocPD:             handle((*file).allocPD),
	uverbs.CmdDeallocPD:           handle((*file).release),
	uverbs.CmdRegMR:               handle((*file).regMR),
	uverbs.CmdDeregMR:             handle((*file).release),
	uverbs.CmdCreateCompChannel:   handle((*file).createChannel),
	uverbs.CmdCreateCQ:            handle((*file).createCQ),
	uverbs.CmdExCreateCQ:          handle((*file).createExtendedCQ),
	uverbs.CmdDestroyCQ:           handle((*file).destroyCQ),
	uverbs.CmdCreateQP:            handle((*file).createQP),
	uverbs.CmdModifyQP:            handle((*file).modifyQP),
	uverbs.CmdModifyQP | extended: handle((*file).modifyQP),
	uverbs.CmdDestroyQP:           handle((*file).destroyQP),
}

func (f *file) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	h, ok := handlers[cmd]
	if !ok {
		return syscall.EOPNOTSUPP
	}
	if err := f.kernel.step(commandStep(cmd)); err != nil {
		return err
	}
	return h.run(f, request, response, private)
}

func commandStep(cmd uverbs.Command) string { return fmt.Sprintf("command %#x", cmd) }

// write runs a command in the form that a write to the device has.
func (f *file) write(written []byte) error {
	cmd := uverbs.Command(le.Uint32(written))
	request, responseSize := written[8:], 4*int(le.Uint16(written[6:]))
	if cmd&extended != 0 {
		request, responseSize = written[24:], 8*int(le.Uint16(written[6:])+le.Uint16(written[18:]))
	}
	var response []byte
	if responseSize > 0 {
		response = memoryAt(le.Uint64(written[8:]), responseSize)
		clear(response)
	}
	h := handlers[cmd]
	return f.Command(cmd, request[:h.requestSize], response[:h.responseSize],
		uverbs.Private{Request: request[h.requestSize:], Response: response[h.responseSize:]})
}

func (f *file) getContext(_ none, private uverbs.Private) (_ uverbs.GetContextResponse, err error) {
	f.kernel.newest = f
	f.context, err = f.kernel.card.Open(private)
	return uverbs.GetContextResponse{NumCompVectors: 1}, err
}

func (f *file) openEvents(none, uverbs.Private) (_ eventQueue, err error) {
	f.events, err = newEventQueue()
	return f.events, err
}

type contextWithEvents struct {
	events eventQueue
	uverbs.GetContextResponse
}

func (f *file) getContextWithEvents(_ bare, private uverbs.Private) (response contextWithEvents, err error) {
	if response.GetContextResponse, err = f.getContext(none{}, private); err == nil {
		response.events, err = f.openEvents(none{}, private)
	}
	return response, err
}

func (f *file) queryDevice(bare, uverbs.Private) (uverbs.QueryDeviceResponse, error) {
	model := f.kernel.card.Model()
	return uverbs.QueryDeviceResponse{
		MaxQP: 1 << 15, MaxQPWR: model.QueueDepth, MaxSGE: model.Segments, MaxCQE: model.CQEntries,
		MaxQPRdAtom: 16, MaxQPInitRdAtom: 8, PhysPortCnt: 1,
	}, nil
}

func (*file) queryPort(uverbs.QueryPortRequest, uverbs.Private) (uverbs.QueryPortResponse, error) {
	return uverbs.QueryPortResponse{State: uverbs.PortActive, ActiveMTU: 3, GIDTblLen: 1, LinkLayer: uverbs.LinkEthernet}, nil
}

func (f *file) allocPD(_ bare, private uverbs.Private) (uverbs.AllocPDResponse, error) {
	o := f.newObject(0)
	return uverbs.AllocPDResponse{PDHandle: o.handle}, f.keep(o, f.context.AllocPD(uint32(o.handle), private))
}

func (f *file) regMR(uverbs.RegMRRequest, uverbs.Private) (uverbs.RegMRResponse, error) {
	o := f.newObject(0)
	return uverbs.RegMRResponse{MRHandle: o.handle, Lkey: uint32(o.handle) << 8, Rkey: uint32(o.handle)<<8 | 1}, f.keep(o, nil)
}

func (f *file) release(handle uverbs.Handle, _ uverbs.Private) (none, error) {
	if f.objects[handle] == nil {
		return none{}, syscall.ENOENT
	}
	delete(f.objects, handle)
	return none{}, nil
}

func (*file) createChannel(bare, uverbs.Private) (eventQueue, error) { return newEventQueue() }

func (f *file) createCQ(request uverbs.CreateCQRequest, private uverbs.Private) (_ uverbs.CreateCQResponse, err error) {
	o := f.newObject(request.UserHandle)
	o.channel = eventQueue(request.CompChannel)
	o.cq, err = f.context.CreateCQ(emulator.CQSpec{Number: uint32(o.handle), Entries: request.CQE, Memory: rings{}, Notify: func() {
		o.completionEvents++
		o.channel.add(uverbs.Bytes(&uverbs.CompEvent{CQHandle: o.userHandle}))
	}}, private)
	if f.keep(o, err) != nil {
		return uverbs.CreateCQResponse{}, err
	}
	f.cq = o
	return uverbs.CreateCQResponse{CQHandle: o.handle, CQE: o.cq.Entries()}, nil
}

func (f *file) createExtendedCQ(r uverbs.ExCreateCQRequest, private uverbs.Private) (uverbs.ExCreateCQResponse, error) {
	base, err := f.createCQ(uverbs.CreateCQRequest{UserHandle: r.UserHandle, CQE: r.CQE, CompChannel: r.CompChannel}, private)
	return uverbs.ExCreateCQResponse{Base: base}, err
}

// destroyCQ and destroyQP count the events that were read, and libibverbs waits until those
// are acknowledged. A test must have awaited the asynchronous ones.
func (f *file) destroyCQ(request uverbs.DestroyRequest, private uverbs.Private) ([2]uint32, error) {
	o := f.objects[request.Handle]
	unread, _ := unix.IoctlGetUint32(int(o.channel), unix.TIOCINQ) // our own back end has closed it
	_, err := f.release(request.Handle, private)
	return [...]uint32{o.completionEvents - unread/8, o.asyncEvents}, err
}

func (f *file) destroyQP(request uverbs.DestroyRequest, private uverbs.Private) (uint32, error) {
	o := f.objects[request.Handle]
	_, err := f.release(request.Handle, private)
	return o.asyncEvents, err
}

func (f *file) createQP(request uverbs.CreateQPRequest, private uverbs.Private) (_ uverbs.CreateQPResponse, err error) {
	o := f.newObject(request.UserHandle)
	o.qp, err = f.context.CreateQP(emulator.QPSpec{
		Number: uint32(o.handle), Service: emulator.Service(request.QPType), Caps: request.QPCaps, PD: uint32(request.PDHandle),
		SendCQ: f.objects[request.SendCQHandle].cq, RecvCQ: f.objects[request.RecvCQHandle].cq, Memory: rings{}, Doorbell: func() {},
	}, private)
	if f.keep(o, err) != nil {
		return uverbs.CreateQPResponse{}, err
	}
	f.qp = o
	return uverbs.CreateQPResponse{QPHandle: o.handle, QPN: uint32(o.handle), QPCaps: o.qp.Grant().Caps}, nil
}

func (f *file) modifyQP(request uverbs.ModifyQPRequest, _ uverbs.Private) (none, error) {
	o := f.objects[request.QPHandle]
	o.modified = append(o.modified, request)
	o.qp.Modify(request)
	return none{}, nil
}
