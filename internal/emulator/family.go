package emulator

import "github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"

// A Family is one emulated adapter: its kernel driver and the part of its
// silicon that knows layouts. Each device has a value of its own.
//
// Every call into a family, a register store included, is made under the
// fabric's lock. So a family needs no lock and starts no goroutine, and it
// calls the functions in a spec only from inside such a call. It refuses a
// command with a syscall.Errno.
type Family interface {
	Model() Model
	// Open answers the driver's part of GET_CONTEXT.
	Open(uverbs.Private) (Context, error)
}

// A Model is what discovery and QUERY_DEVICE say about an adapter. The kernel
// refuses a queue beyond these limits before the family hears of it.
type Model struct {
	Name   string // of the device, such as "mlx4_0"
	Driver uverbs.DriverID
	ABI    int

	QueueDepth uint32
	Segments   uint32
	CQEntries  uint32
	Inline     uint32

	// Links are those that the port can be on. MTU is the kernel's code for the
	// largest packet; zero stands for that of 4096 bytes.
	Links Links
	MTU   uint8
	// IWARP says that it speaks iWARP on its Ethernet, rather than RoCE.
	IWARP bool

	// PinFailure, unless nil, is what REG_MR says whenever it cannot pin.
	PinFailure error
}

// Links says what networks an adapter is made for.
type Links uint8

// An adapter for either is on Ethernet unless it is asked for otherwise.
const (
	EitherLink Links = iota
	EthernetOnly
	InfiniBandOnly
)

// A Context is the family's side of one open device file.
type Context interface {
	// Map returns memory that the driver shares with the process.
	Map(offset uint64, size int) ([]byte, error)
	// MapRegisters returns what takes the stores to a page of registers.
	MapRegisters(offset uint64, size int) (OnStore, error)

	AllocPD(number uint32, private uverbs.Private) error
	CreateCQ(CQSpec, uverbs.Private) (CQ, error)
	CreateQP(QPSpec, uverbs.Private) (QP, error)
	CreateSRQ(SRQSpec, uverbs.Private) (SRQ, error)
	// Close follows the Destroy of everything that the context has made.
	Close()
}

// An AddressResolver is a Context whose driver answers CREATE_AH, on Ethernet,
// with the next hop's address.
type AddressResolver interface {
	Resolve(gid [16]byte, private uverbs.Private) error
}

// OnStore takes one store or burst. It must not keep the bytes.
type OnStore func(offset int, stored []byte)

// A Pinner gives an adapter the process's memory, and charges it against the
// memlock limit. What is still pinned is let go when the object that the Pinner
// came with is destroyed, or could not be created.
type Pinner interface {
	Pin(address uint64, size int) ([]byte, error)
	// PinRecord is Pin for a doorbell record. Records share a page, which is
	// charged once.
	PinRecord(address uint64, size int) ([]byte, error)
	// Unpin lets go early of what Pin has returned.
	Unpin([]byte)
}

// Regions give an adapter memory that the process has registered, for a family
// that finds its rings by key. The region must be of the PD with the given number.
type Regions interface {
	// Hold returns a ring that was registered at address 0. The region cannot be
	// deregistered until Release, or the end of the object that Regions came with.
	Hold(pd, key uint32, size int, writable bool) ([]byte, error)
	Release(key uint32)
	// Read returns memory for the moment.
	Read(pd, key uint32, address uint64, size int) ([]byte, bool)
}

// A CQSpec is the generic part of CREATE_CQ.
type CQSpec struct {
	Number  uint32 // unique on the adapter, and below 65536
	Entries uint32
	Memory  Pinner
	Regions Regions
	// Notify sends one completion event. When is for the family to say, since
	// it is the one that sees the queue armed.
	Notify func()
}

// A CQ writes completion queue entries.
type CQ interface {
	// Entries goes in the response to CREATE_CQ and RESIZE_CQ.
	Entries() uint32
	// Write adds an entry. It reports false, and adds none, if the ring is full.
	Write(Completion) bool
	Destroy()
}

// A Resizer is a CQ that takes RESIZE_CQ.
type Resizer interface {
	Resize(entries uint32, private uverbs.Private) error
}

// Service is the type of a queue pair.
type Service uverbs.QPType

// The services that the fabric carries.
const (
	RC = Service(uverbs.QPTypeRC)
	UC = Service(uverbs.QPTypeUC)
	UD = Service(uverbs.QPTypeUD)
)

// A QPSpec is the generic part of CREATE_QP.
type QPSpec struct {
	Number         uint32 // unique on the adapter, and below 32768
	Service        Service
	Caps           uverbs.QPCaps
	SendCQ, RecvCQ CQ
	SRQ            SRQ // nil if the queue pair has its own receive queue
	SignalAll      bool
	PD             uint32 // its number
	Memory         Pinner
	Regions        Regions
	// Doorbell says that a queue has new work. The fabric calls NextSend until
	// it has it all, and may carry it out and write completions before it returns.
	Doorbell func()
}

// A QP reads the descriptors of a queue pair.
type QP interface {
	Grant() Grant
	// Modify follows each MODIFY_QP that the kernel has allowed, before any
	// flush. After a move to the reset state both rings start over.
	Modify(uverbs.ModifyQPRequest)
	// NextSend consumes the oldest send descriptor that has been posted.
	NextSend() (Send, bool)
	// NextRecv does the same for receives. It is not called if there is an SRQ.
	NextRecv() (Recv, bool)
	Destroy()
}

// A Grant is what a family has made of a QPSpec.
type Grant struct {
	// Caps go in the response to CREATE_QP.
	Caps uverbs.QPCaps
	// SendDepth is the most sends that the ring holds. The queue pair fails if
	// it has more than these that no completion has retired.
	SendDepth int
	// Handle is the family's own; each Completion of the queue pair repeats it.
	Handle uint64
}

// An SRQSpec is the generic part of CREATE_SRQ.
type SRQSpec struct {
	Number          uint32 // unique on the adapter, and below 65536
	Depth, Segments uint32
	PD              uint32 // its number
	Memory          Pinner
	Regions         Regions
}

// An SRQ reads the descriptors of a shared receive queue.
type SRQ interface {
	// Caps go in the response to CREATE_SRQ.
	Caps() (depth, segments uint32)
	// Posted is how many receives wait.
	Posted() int
	NextRecv() (Recv, bool)
	Destroy()
}
