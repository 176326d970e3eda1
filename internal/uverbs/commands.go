package uverbs

import "fmt"

// Device sends typed commands to an open device.
type Device struct {
	DeviceFile
}

// run sends a command and names it in any error.
func (d Device) run(name string, cmd Command, request, response []byte, private Private) error {
	if err := d.Command(cmd, request, response, private); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// GetContext must be the first command on a device.
func (d Device) GetContext(private Private) (response GetContextResponse, err error) {
	err = d.run("get context", CmdGetContext, Bytes(&bareRequest{}), Bytes(&response), private)
	return response, err
}

// QueryDevice returns the device's limits.
func (d Device) QueryDevice() (response QueryDeviceResponse, err error) {
	err = d.run("query device", CmdQueryDevice, Bytes(&bareRequest{}), Bytes(&response), Private{})
	return response, err
}

// QueryPort returns the state of a port.
func (d Device) QueryPort(port uint8) (response QueryPortResponse, err error) {
	err = d.run("query port", CmdQueryPort, Bytes(&queryPortRequest{PortNum: port}), Bytes(&response), Private{})
	return response, err
}

// AllocPD makes a protection domain.
func (d Device) AllocPD(private Private) (Handle, error) {
	var response allocPDResponse
	err := d.run("allocate PD", CmdAllocPD, Bytes(&bareRequest{}), Bytes(&response), private)
	return response.PDHandle, err
}

// DeallocPD frees a protection domain.
func (d Device) DeallocPD(pd Handle) error {
	return d.run("free PD", CmdDeallocPD, Bytes(&handleRequest{Handle: pd}), nil, Private{})
}

// RegMR pins memory and gives it keys.
func (d Device) RegMR(request RegMRRequest, private Private) (response RegMRResponse, err error) {
	err = d.run("register memory", CmdRegMR, Bytes(&request), Bytes(&response), private)
	return response, err
}

// DeregMR revokes a region's keys and unpins it.
func (d Device) DeregMR(mr Handle) error {
	return d.run("deregister memory", CmdDeregMR, Bytes(&handleRequest{Handle: mr}), nil, Private{})
}

// CreateCompChannel returns the descriptor of a new completion channel.
func (d Device) CreateCompChannel() (fd int32, err error) {
	var response createCompChannelResponse
	err = d.run("create completion channel", CmdCreateCompChannel, Bytes(&bareRequest{}), Bytes(&response), Private{})
	return response.FD, err
}

// CreateCQ makes a completion queue.
func (d Device) CreateCQ(request CreateCQRequest, private Private) (response CreateCQResponse, err error) {
	err = d.run("create CQ", CmdCreateCQ, Bytes(&request), Bytes(&response), private)
	return response, err
}

// DestroyCQ destroys a completion queue.
func (d Device) DestroyCQ(cq Handle) error {
	return d.run("destroy CQ", CmdDestroyCQ, Bytes(&destroyRequest{Handle: cq}), Bytes(&destroyCQResponse{}), Private{})
}

// PrepareArm returns a function that arms a completion queue through the kernel.
func (d Device) PrepareArm(cq Handle) func() error {
	return d.Prepare(CmdReqNotifyCQ, Bytes(&reqNotifyCQRequest{CQHandle: cq}), 0)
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

// DestroyQP destroys a queue pair.
func (d Device) DestroyQP(qp Handle) error {
	return d.run("destroy QP", CmdDestroyQP, Bytes(&destroyRequest{Handle: qp}), Bytes(&destroyQPResponse{}), Private{})
}
