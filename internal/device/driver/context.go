package driver

import "github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"

// A Context is an open device, as package verbs drives it. One kind joins a family's
// Device to the commands that all families share. The other is the bridge to libibverbs,
// which owns the device's file.
type Context interface {
	QueryDevice() (uverbs.QueryDeviceResponse, error)
	QueryPort(port uint8) (uverbs.QueryPortResponse, error)
	QueryGID(port uint8, index int) (uverbs.GIDEntry, error)
	QueryPKey(port uint8, index int) (uint16, error)
	// Vectors is the number of completion vectors.
	Vectors() uint32
	// OpenEvents comes before any object is made. Its file gives uverbs.AsyncEvent
	// records, and the caller closes it before the context.
	OpenEvents() (uverbs.EventFile, error)

	AllocPD() (PD, error)
	DeallocPD(uverbs.Handle) error
	RegMR(uverbs.RegMRRequest) (uverbs.RegMRResponse, error)
	DeregMR(uverbs.Handle) error
	// CreateCQ also makes the queue's channel, which the caller closes before Destroy.
	// On a real kernel that is a uverbs.ThreadFile.
	CreateCQ(CQRequest) (CQ, uverbs.EventFile, error)
	CreateQP(QPRequest) (QP, error)
	QueryQP(qp QP, mask uint32) (uverbs.QueryQPResponse, error)
	CreateSRQ(SRQRequest) (SRQ, error)
	SetSRQLimit(srq SRQ, limit uint32) error
	SRQLimit(SRQ) (uint32, error)
	CreateAH(PD, Path) (AH, error)
	DestroyAH(AH) error

	// Close ends the registrations that are left.
	Close() error
}

// An XRCContext also has XRC domains, and the queue pairs that receive for them.
type XRCContext interface {
	OpenXRCD() (uverbs.Handle, error)
	CloseXRCD(uverbs.Handle) error
	CreateXRCReceiver(domain uverbs.Handle, userHandle uint64) (QP, error)
}
