package uverbs

import "structs"

// The framing of the uverbs ioctl, from <rdma/rdma_user_ioctl_cmds.h> and
// <rdma/ib_user_ioctl_cmds.h>. Two methods open a device. The third runs the
// commands that write() takes but, unlike write(), checks no credentials.
const (
	verbsIoctl = 0xc0181b01

	objectDevice      = 0
	methodInvokeWrite = 0
	methodGetContext  = 3

	objectAsyncEvent      = 16
	methodAllocAsyncEvent = 0

	attrCompVectors = 0 // of methodGetContext
	attrAsyncFD     = 0 // of methodAllocAsyncEvent

	attrCoreIn    = 0
	attrCoreOut   = 1
	attrWriteCmd  = 2
	attrDriverIn  = 0x1000
	attrDriverOut = 0x1001

	attrMandatory = 1
)

type ioctlHeader struct {
	_        structs.HostLayout
	Length   uint16
	ObjectID uint16
	MethodID uint16
	NumAttrs uint16
	_        uint64
	DriverID DriverID
	_        uint32
}

type ioctlAttr struct {
	_      structs.HostLayout
	AttrID uint16
	Len    uint16
	Flags  uint16
	_      uint16
	Data   uint64 // an address, or an input of up to 8 bytes itself, or a new descriptor
}
