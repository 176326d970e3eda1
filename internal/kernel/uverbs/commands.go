package uverbs

import (
	"errors"
	"fmt"
	"syscall"
)

// Device sends typed commands to an open device.
type Device struct {
	DeviceFile
}

// run sends a command and names it in any error. A command that fails may have
// written part of an answer, which names things that the kernel has undone.
func (d Device) run(name string, cmd Command, request, response []byte, private Private) error {
	if err := d.Command(cmd, request, response, private); err != nil {
		clear(response)
		clear(private.Response)
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// GetContext must be the first command on a device.
func (d Device) GetContext(private Private) (response GetContextResponse, err error) {
	err = d.run("get context", CmdGetContext, nil, Bytes(&response), private)
	if errors.Is(err, syscall.EPROTONOSUPPORT) { // the kernel does not know the method
		err = fmt.Errorf("%w: this needs Linux 5.6 or later", err)
	}
	return response, err
}

// AllocAsyncEvent opens the file of asynchronous events. Objects that are made
// before it never report any.
func (d Device) AllocAsyncEvent() (EventFile, error) {
	var fd int32
	if err := d.run("open the device's events", CmdAllocAsyncEvent, nil, Bytes(&fd), Private{}); err != nil {
		return nil, err
	}
	return d.Events(fd)
}

// QueryDevice returns the device's limits.
func (d Device) QueryDevice() (response QueryDeviceResponse, err error) {
	err = d.run("query device", CmdQueryDevice, Bytes(&bareRequest{}), Bytes(&response), Private{})
	return response, err
}

// QueryPort returns the state of a port.
func (d Device) QueryPort(port uint8) (response QueryPortResponse, err error) {
	err = d.run("query port", CmdQueryPort, Bytes(&QueryPortRequest{PortNum: port}), Bytes(&response), Private{})
	return response, err
}

// AllocPD makes a protection domain.
func (d Device) AllocPD(private Private) (Handle, error) {
	var response AllocPDResponse
	err := d.run("allocate PD", CmdAllocPD, Bytes(&bareRequest{}), Bytes(&response), private)
	return response.PDHandle, err
}

// DeallocPD frees a protection domain.
func (d Device) DeallocPD(pd Handle) error {
	return d.run("free PD", CmdDeallocPD, Bytes(&HandleRequest{Handle: pd}), nil, Private{})
}

// RegMR pins memory and gives it keys.
func (d Device) RegMR(request RegMRRequest, private Private) (response RegMRResponse, err error) {
	err = d.run("register memory", CmdRegMR, Bytes(&request), Bytes(&response), private)
	return response, err
}

// DeregMR revokes a region's keys and unpins it.
func (d Device) DeregMR(mr Handle) error {
	return d.run("deregister memory", CmdDeregMR, Bytes(&HandleRequest{Handle: mr}), nil, Private{})
}

// CreateCompChannel returns the descriptor of a new completion channel.
func (d Device) CreateCompChannel() (fd int32, err error) {
	var response CreateCompChannelResponse
	err = d.run("create completion channel", CmdCreateCompChannel, Bytes(&bareRequest{}), Bytes(&response), Private{})
	return response.FD, err
}

// CreateCQ makes a completion queue.
func (d Device) CreateCQ(request CreateCQRequest, private Private) (response CreateCQResponse, err error) {
	err = d.run("create CQ", CmdCreateCQ, Bytes(&request), Bytes(&response), private)
	return response, err
}

// CreateTimestampedCQ makes a completion queue whose entries carry timestamps.
func (d Device) CreateTimestampedCQ(request CreateCQRequest, private Private) (CreateCQResponse, error) {
	var response ExCreateCQResponse
	err := d.run("create CQ", CmdExCreateCQ, Bytes(&ExCreateCQRequest{
		UserHandle: request.UserHandle, CQE: request.CQE, CompVector: request.CompVector,
		CompChannel: request.CompChannel, Flags: CQTimestamps,
	}), Bytes(&response), private)
	return response.Base, err
}

// ResizeCQ changes the size of a completion queue, and returns the new size.
func (d Device) ResizeCQ(cq Handle, entries uint32, private Private) (uint32, error) {
	var response ResizeCQResponse
	err := d.run("resize CQ", CmdResizeCQ, Bytes(&ResizeCQRequest{CQHandle: cq, CQE: entries}), Bytes(&response), private)
	return response.CQE, err
}

// DestroyCQ destroys a completion queue.
func (d Device) DestroyCQ(cq Handle) error {
	return d.run("destroy CQ", CmdDestroyCQ, Bytes(&DestroyRequest{Handle: cq}), Bytes(&DestroyCQResponse{}), Private{})
}

// PrepareArm returns a function that arms a completion queue through the kernel.
func (d Device) PrepareArm(cq Handle, solicitedOnly bool) func() error {
	request := ReqNotifyCQRequest{CQHandle: cq}
	if solicitedOnly {
		request.SolicitedOnly = 1
	}
	return d.Prepare(CmdReqNotifyCQ, Bytes(&request), 0)
}

// PrepareDoorbell returns a function that has a software device look at a send
// queue. That is a POST_SEND with no requests.
func (d Device) PrepareDoorbell(qp Handle) func() error {
	return d.Prepare(CmdPostSend, Bytes(&postSendRequest{QPHandle: qp, WQESize: sendWRSize}), len(Bytes(&postSendResponse{})))
}

// CreateQP makes a queue pair.
func (d Device) CreateQP(request CreateQPRequest, private Private) (response CreateQPResponse, err error) {
	err = d.run("create QP", CmdCreateQP, Bytes(&request), Bytes(&response), private)
	return response, err
}

// ModifyQP changes the attributes of a queue pair.
func (d Device) ModifyQP(request ModifyQPRequest) error {
	return d.run("modify QP", CmdModifyQP, Bytes(&request), nil, Private{})
}

// QueryQP returns the attributes in the mask as the device has them. The other
// fields may hold anything.
func (d Device) QueryQP(qp Handle, mask uint32) (response QueryQPResponse, err error) {
	err = d.run("query QP", CmdQueryQP, Bytes(&QueryQPRequest{QPHandle: qp, AttrMask: mask}), Bytes(&response), Private{})
	return response, err
}

// DestroyQP destroys a queue pair.
func (d Device) DestroyQP(qp Handle) error {
	return d.run("destroy QP", CmdDestroyQP, Bytes(&DestroyRequest{Handle: qp}), Bytes(&DestroyQPResponse{}), Private{})
}

// CreateAH makes an address handle.
func (d Device) CreateAH(pd Handle, attr AHAttr, private Private) (ah Handle, err error) {
	err = d.run("create address handle", CmdCreateAH, Bytes(&CreateAHRequest{PDHandle: pd, Attr: attr}), Bytes(&ah), private)
	return ah, err
}

// DestroyAH destroys an address handle.
func (d Device) DestroyAH(ah Handle) error {
	return d.run("destroy address handle", CmdDestroyAH, Bytes(&HandleRequest{Handle: ah}), nil, Private{})
}

// CreateSRQ makes a shared receive queue.
func (d Device) CreateSRQ(request CreateSRQRequest, private Private) (response CreateSRQResponse, err error) {
	err = d.run("create SRQ", CmdCreateSRQ, Bytes(&request), Bytes(&response), private)
	return response, err
}

// CreateXRCSRQ makes a shared receive queue in an XRC domain.
func (d Device) CreateXRCSRQ(request CreateSRQRequest, domain, cq Handle, private Private) (response CreateSRQResponse, err error) {
	err = d.run("create XRC SRQ", CmdCreateXSRQ, Bytes(&CreateXSRQRequest{
		UserHandle: request.UserHandle, SRQType: srqTypeXRC, PDHandle: request.PDHandle,
		MaxWR: request.MaxWR, MaxSGE: request.MaxSGE, SRQLimit: request.SRQLimit, XRCDHandle: domain, CQHandle: cq,
	}), Bytes(&response), private)
	return response, err
}

// SetSRQLimit asks for one event when fewer receives than limit are left.
func (d Device) SetSRQLimit(srq Handle, limit uint32, private Private) error {
	return d.run("modify SRQ", CmdModifySRQ, Bytes(&ModifySRQRequest{SRQHandle: srq, AttrMask: SRQAttrLimit, SRQLimit: limit}), nil, private)
}

// QuerySRQ returns the size and the limit of a shared receive queue.
func (d Device) QuerySRQ(srq Handle) (response QuerySRQResponse, err error) {
	err = d.run("query SRQ", CmdQuerySRQ, Bytes(&DestroyRequest{Handle: srq}), Bytes(&response), Private{})
	return response, err
}

// DestroySRQ destroys a shared receive queue.
func (d Device) DestroySRQ(srq Handle) error {
	var eventsReported uint32
	return d.run("destroy SRQ", CmdDestroySRQ, Bytes(&DestroyRequest{Handle: srq}), Bytes(&eventsReported), Private{})
}

// OpenXRCD makes an XRC domain that no file names, so no other process shares it.
func (d Device) OpenXRCD() (domain Handle, err error) {
	const noFile, create = -1, 0o100
	err = d.run("open XRC domain", CmdOpenXRCD, Bytes(&OpenXRCDRequest{FD: noFile, Oflags: create}), Bytes(&domain), Private{})
	return domain, err
}

// CloseXRCD frees an XRC domain.
func (d Device) CloseXRCD(domain Handle) error {
	return d.run("close XRC domain", CmdCloseXRCD, Bytes(&HandleRequest{Handle: domain}), nil, Private{})
}
