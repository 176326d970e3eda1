package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// maxReads is how many reads and atomics a queue pair can have under way.
const maxReads = 16

// compVectors is how many interrupts an adapter has for its CQs.
const compVectors = 4

// decode copies a request, which need not be aligned.
func decode[T any](request []byte) *T {
	decoded := new(T)
	copy(uverbs.Bytes(decoded), request)
	return decoded
}

// serve runs a command that has a response.
func serve[Request, Response any](request, response []byte, run func(*Request) (Response, error)) error {
	decoded := decode[Request](request)
	var result Response
	if len(request) < len(uverbs.Bytes(decoded)) || len(response) < len(uverbs.Bytes(&result)) {
		return syscall.ENOSPC
	}
	result, err := run(decoded)
	if err == nil {
		copy(response, uverbs.Bytes(&result))
	}
	return err
}

func (f *deviceFile) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	if err := f.host.interceptor.run(cmd); err != nil {
		return err
	}
	defer f.lock()()
	if f.closed {
		return syscall.EBADF
	}
	if err := f.host.refusals[cmd]; err != nil {
		return err
	}
	// These work without the device too, so that the process can clean up.
	switch cmd {
	case uverbs.CmdDeallocPD:
		return remove[*pd](f, decode[uverbs.HandleRequest](request).Handle)
	case uverbs.CmdDeregMR:
		return remove[*region](f, decode[uverbs.HandleRequest](request).Handle)
	case uverbs.CmdDestroyAH:
		return remove[*addressHandle](f, decode[uverbs.HandleRequest](request).Handle)
	case uverbs.CmdDestroyCQ:
		return remove[*cq](f, decode[uverbs.DestroyRequest](request).Handle)
	case uverbs.CmdDestroyQP:
		return remove[*qp](f, decode[uverbs.DestroyRequest](request).Handle)
	case uverbs.CmdDestroySRQ:
		return remove[*srq](f, decode[uverbs.DestroyRequest](request).Handle)
	case uverbs.CmdGetContext:
		return serve(request, response, func(*struct{}) (uverbs.GetContextResponse, error) { return f.getContext(private) })
	case uverbs.CmdWriteGetContext:
		return syscall.EBADF
	}
	if err := f.usable(); err != nil {
		return err
	}
	return (&command{f, private}).run(cmd, request, response)
}

func (f *deviceFile) getContext(private uverbs.Private) (response uverbs.GetContextResponse, _ error) {
	if f.disassociated {
		return response, syscall.EIO
	} else if f.context != nil {
		return response, syscall.EINVAL
	}
	context, err := f.device.family.Open(private)
	if err != nil {
		return response, err
	}
	f.context = context
	return uverbs.GetContextResponse{NumCompVectors: compVectors}, nil
}

// A command is a file while it runs one.
type command struct {
	*deviceFile
	private uverbs.Private
}

func (c *command) run(cmd uverbs.Command, request, response []byte) error {
	switch cmd {
	case uverbs.CmdAllocAsyncEvent:
		return serve(request, response, c.allocAsyncEvent)
	case uverbs.CmdQueryDevice:
		return serve(request, response, c.queryDevice)
	case uverbs.CmdQueryPort:
		return serve(request, response, c.queryPort)
	case uverbs.CmdAllocPD:
		return serve(request, response, c.allocPD)
	case uverbs.CmdRegMR:
		return serve(request, response, c.register)
	case uverbs.CmdCreateAH:
		return serve(request, response, c.createAH)
	case uverbs.CmdCreateCompChannel:
		return serve(request, response, func(*struct{}) (uverbs.CreateCompChannelResponse, error) {
			return uverbs.CreateCompChannelResponse{FD: c.newEventFD()}, nil
		})
	case uverbs.CmdCreateCQ:
		return serve(request, response, c.createCQ)
	case uverbs.CmdExCreateCQ:
		return serve(request, response, c.createExtendedCQ)
	case uverbs.CmdResizeCQ:
		return serve(request, response, c.resizeCQ)
	case uverbs.CmdCreateQP:
		return serve(request, response, c.createQP)
	case uverbs.CmdModifyQP:
		return serve(request, response, c.modifyQP)
	case uverbs.CmdQueryQP:
		return serve(request, response, c.queryQP)
	case uverbs.CmdCreateSRQ:
		return serve(request, response, c.createSRQ)
	case uverbs.CmdModifySRQ:
		return serve(request, response, c.modifySRQ)
	case uverbs.CmdQuerySRQ:
		return serve(request, response, c.querySRQ)
	}
	return syscall.EOPNOTSUPP
}

// allocAsyncEvent makes a file of events. Objects report to the first one.
func (c *command) allocAsyncEvent(*struct{}) (fd int32, _ error) {
	fd = c.newEventFD()
	if c.async == nil {
		c.async = c.events[fd-firstFD]
	}
	return fd, nil
}

func (c *command) queryDevice(*struct{}) (uverbs.QueryDeviceResponse, error) {
	const atomicWithinAdapter = 1
	d := c.device
	return uverbs.QueryDeviceResponse{
		MaxMRSize:       maxMessage,
		MaxQP:           d.qps.end - d.qps.first,
		MaxQPWR:         d.model.QueueDepth,
		MaxSGE:          d.model.Segments,
		MaxCQE:          d.model.CQEntries,
		MaxQPRdAtom:     maxReads,
		MaxQPInitRdAtom: maxReads,
		AtomicCap:       atomicWithinAdapter,
		MaxSRQ:          d.srqs.end - d.srqs.first,
		MaxSRQWR:        d.model.QueueDepth,
		MaxSRQSGE:       d.model.Segments,
		PhysPortCnt:     onlyPort,
	}, nil
}
