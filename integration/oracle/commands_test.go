//go:build linux && amd64

package oracle

import (
	"bytes"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A handler answers one command. Its sizes divide the provider's bytes into the
// generic part and the driver's.
type handler struct {
	requestSize, responseSize int
	run                       func(k *fakeKernel, request, response []byte, private uverbs.Private) error
}

func handle[Request, Response any](run func(*fakeKernel, *Request, uverbs.Private) (Response, error)) handler {
	return handler{
		len(uverbs.Bytes(new(Request))), len(uverbs.Bytes(new(Response))),
		func(k *fakeKernel, requestBytes, responseBytes []byte, private uverbs.Private) error {
			var request Request
			copy(uverbs.Bytes(&request), requestBytes)
			response, err := run(k, &request, private)
			copy(responseBytes, uverbs.Bytes(&response))
			return err
		},
	}
}

// bare is the request of a command that has only a response address.
type bare struct{ _ uint64 }

var handlers = map[uverbs.Command]handler{
	uverbs.CmdGetContext:        handle((*fakeKernel).getContext),
	uverbs.CmdWriteGetContext:   handle((*fakeKernel).writeGetContext),
	uverbs.CmdAllocAsyncEvent:   handle(answerZero[struct{}]),
	uverbs.CmdQueryDevice:       handle((*fakeKernel).queryDevice),
	uverbs.CmdQueryPort:         handle((*fakeKernel).queryPort),
	uverbs.CmdAllocPD:           handle((*fakeKernel).allocPD),
	uverbs.CmdRegMR:             handle((*fakeKernel).regMR),
	uverbs.CmdDeregMR:           handle((*fakeKernel).deregMR),
	uverbs.CmdCreateCompChannel: handle(answerZero[bare]),
	uverbs.CmdOpenXRCD:          handle(answerZero[uverbs.OpenXRCDRequest]),
	uverbs.CmdCreateAH:          handle((*fakeKernel).createAH),
	uverbs.CmdCreateCQ:          handle((*fakeKernel).createCQ),
	uverbs.CmdExCreateCQ:        handle((*fakeKernel).createExtendedCQ),
	uverbs.CmdResizeCQ:          handle((*fakeKernel).resizeCQ),
	uverbs.CmdCreateQP:          handle((*fakeKernel).createQP),
	uverbs.CmdModifyQP:          handle((*fakeKernel).modifyQP),
	uverbs.CmdDestroyQP:         handle((*fakeKernel).destroy),
	uverbs.CmdCreateSRQ:         handle((*fakeKernel).createSRQ),
	uverbs.CmdCreateXSRQ:        handle((*fakeKernel).createXRCSRQ),
	uverbs.CmdDestroySRQ:        handle((*fakeKernel).destroy),
}

func (k *fakeKernel) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	h, ok := handlers[cmd]
	if !ok {
		return syscall.EOPNOTSUPP
	}
	return h.run(k, request, response, private)
}

// A command is what is compared of a command that makes an object.
type command struct {
	Command uverbs.Command
	Sizes   []uint32
	// Private is the driver's request, with all ones for each ring's address.
	Private             []byte
	PrivateResponseSize int
}

func (k *fakeKernel) note(cmd uverbs.Command, private uverbs.Private, sizes ...uint32) {
	masked := bytes.Clone(private.Request)
	for word := range slices.Chunk(masked, 8) {
		if len(word) < 8 {
			break
		}
		if _, isAddress := k.find(le.Uint64(word), 1); isAddress {
			le.PutUint64(word, ^uint64(0))
		}
	}
	k.seen.Commands = append(k.seen.Commands, command{cmd, sizes, append([]byte(nil), masked...), len(private.Response)})
}

func answerZero[Request any](*fakeKernel, *Request, uverbs.Private) (uint32, error) { return 0, nil }

func (k *fakeKernel) getContext(_ *struct{}, private uverbs.Private) (_ uverbs.GetContextResponse, err error) {
	k.note(uverbs.CmdGetContext, private)
	k.context, err = k.family.Open(private)
	return uverbs.GetContextResponse{NumCompVectors: 1}, err
}

// writeGetContext serves the providers, which are given no ioctl.
func (k *fakeKernel) writeGetContext(_ *bare, private uverbs.Private) (response struct{ asyncFD, vectors uint32 }, _ error) {
	context, err := k.getContext(nil, private)
	response.vectors = context.NumCompVectors
	return response, err
}

func (k *fakeKernel) queryDevice(*bare, uverbs.Private) (uverbs.QueryDeviceResponse, error) {
	const datagramChecksums, rawChecksums = 1 << 18, 1 << 26
	model := k.family.Model()
	return uverbs.QueryDeviceResponse{
		MaxQP: 1 << 15, MaxQPWR: model.QueueDepth, MaxSGE: model.Segments, MaxCQE: model.CQEntries,
		MaxSRQ: 1 << 15, MaxSRQWR: model.QueueDepth, MaxSRQSGE: model.Segments,
		AtomicCap: 1, PhysPortCnt: 1, DeviceCapFlags: datagramChecksums | rawChecksums,
	}, nil
}

func (k *fakeKernel) queryPort(*uverbs.QueryPortRequest, uverbs.Private) (uverbs.QueryPortResponse, error) {
	port := uverbs.QueryPortResponse{State: uverbs.PortActive, ActiveMTU: mtu1024, GIDTblLen: 1, LinkLayer: uverbs.LinkEthernet}
	if k.subject.InfiniBand {
		port.LinkLayer = uverbs.LinkInfiniBand
	}
	return port, nil
}

func (k *fakeKernel) allocPD(_ *bare, private uverbs.Private) (uverbs.AllocPDResponse, error) {
	k.note(uverbs.CmdAllocPD, private)
	o := k.newObject(pdObject)
	return uverbs.AllocPDResponse{PDHandle: o.handle}, k.context.AllocPD(uint32(o.handle), private)
}

func (k *fakeKernel) createAH(request *uverbs.CreateAHRequest, private uverbs.Private) (uverbs.Handle, error) {
	if resolver, ok := k.context.(emulator.AddressResolver); ok && !k.subject.InfiniBand {
		return 0, resolver.Resolve(request.Attr.DGID, private)
	}
	return 0, nil
}

func (k *fakeKernel) createCQ(request *uverbs.CreateCQRequest, private uverbs.Private) (_ uverbs.CreateCQResponse, err error) {
	k.note(uverbs.CmdCreateCQ, private, request.CQE)
	o := k.newObject(cqObject)
	o.cq, err = k.context.CreateCQ(emulator.CQSpec{
		Number: uint32(o.handle), Entries: request.CQE, Memory: o, Regions: o, Notify: func() { o.events++ },
	}, private)
	if err != nil {
		return uverbs.CreateCQResponse{}, err
	}
	return uverbs.CreateCQResponse{CQHandle: o.handle, CQE: o.cq.Entries()}, nil
}

func (k *fakeKernel) createExtendedCQ(request *uverbs.ExCreateCQRequest, private uverbs.Private) (uverbs.ExCreateCQResponse, error) {
	k.note(uverbs.CmdExCreateCQ, uverbs.Private{}, request.Flags)
	base, err := k.createCQ(&uverbs.CreateCQRequest{CQE: request.CQE}, private)
	return uverbs.ExCreateCQResponse{Base: base}, err
}

func (k *fakeKernel) resizeCQ(request *uverbs.ResizeCQRequest, private uverbs.Private) (uverbs.ResizeCQResponse, error) {
	k.note(uverbs.CmdResizeCQ, private, request.CQE)
	cq := k.objects[request.CQHandle].cq
	err := cq.(emulator.Resizer).Resize(request.CQE, private)
	return uverbs.ResizeCQResponse{CQE: cq.Entries()}, err
}

func (k *fakeKernel) createQP(request *uverbs.CreateQPRequest, private uverbs.Private) (_ uverbs.CreateQPResponse, err error) {
	k.note(uverbs.CmdCreateQP, private, append(capsOf(request.QPCaps), uint32(request.QPType), uint32(request.SQSigAll))...)
	o := k.newObject(qpObject)
	spec := emulator.QPSpec{
		Number: uint32(o.handle), Service: emulator.Service(request.QPType), Caps: request.QPCaps,
		SendCQ: k.objects[request.SendCQHandle].cq, Memory: o, Doorbell: func() {},
		SignalAll: request.SQSigAll != 0, PD: uint32(request.PDHandle), Regions: o,
	}
	if request.QPType != uverbs.QPTypeXRCSend {
		spec.RecvCQ = k.objects[request.RecvCQHandle].cq
	}
	if request.IsSRQ != 0 {
		spec.SRQ = k.objects[request.SRQHandle].srq
	}
	if o.qp, err = k.context.CreateQP(spec, private); err != nil {
		return uverbs.CreateQPResponse{}, err
	}
	return uverbs.CreateQPResponse{QPHandle: o.handle, QPN: spec.Number, QPCaps: o.qp.Grant().Caps}, nil
}

func capsOf(caps uverbs.QPCaps) []uint32 {
	return []uint32{caps.MaxSendWR, caps.MaxRecvWR, caps.MaxSendSGE, caps.MaxRecvSGE, caps.MaxInlineData}
}

func (k *fakeKernel) modifyQP(request *uverbs.ModifyQPRequest, _ uverbs.Private) (struct{}, error) {
	k.objects[request.QPHandle].qp.Modify(*request)
	return struct{}{}, nil
}

func (k *fakeKernel) createSRQ(request *uverbs.CreateSRQRequest, private uverbs.Private) (_ uverbs.CreateSRQResponse, err error) {
	k.note(uverbs.CmdCreateSRQ, private, request.MaxWR, request.MaxSGE)
	o := k.newObject(srqObject)
	o.srq, err = k.context.CreateSRQ(emulator.SRQSpec{
		Number: uint32(o.handle), Depth: request.MaxWR, Segments: request.MaxSGE, Memory: o,
		PD: uint32(request.PDHandle), Regions: o,
	}, private)
	if err != nil {
		return uverbs.CreateSRQResponse{}, err
	}
	depth, segments := o.srq.Caps()
	return uverbs.CreateSRQResponse{SRQHandle: o.handle, MaxWR: depth, MaxSGE: segments, SRQN: uint32(o.handle)}, nil
}

func (k *fakeKernel) createXRCSRQ(request *uverbs.CreateXSRQRequest, private uverbs.Private) (uverbs.CreateSRQResponse, error) {
	k.note(uverbs.CmdCreateXSRQ, uverbs.Private{}, request.SRQType, uint32(request.CQHandle))
	return k.createSRQ(&uverbs.CreateSRQRequest{MaxWR: request.MaxWR, MaxSGE: request.MaxSGE}, private)
}

func (k *fakeKernel) destroy(request *uverbs.DestroyRequest, _ uverbs.Private) (eventsReported uint32, _ error) {
	o := k.objects[request.Handle]
	if o.kind == qpObject {
		o.qp.Destroy()
	} else {
		o.srq.Destroy()
	}
	o.unpinAll()
	return 0, nil
}
