// Package testbed runs a program in a throw-away QEMU guest that has a Debian
// kernel and a real Soft-RoCE device, or in two that are joined by a cable.
//
// The guest has no link to the outside. It sees the host's /usr read-only,
// which gives it iproute2 and librdmacm's programs, and a newer rdma-core if
// the job asks for one. The host must be Debian 12 on amd64; Install fetches
// what it lacks.
package testbed

// What a program finds in the guest.
const (
	// Env is set to "1" there, and nowhere else.
	Env = "RCONN_TESTBED"

	// Device is the Soft-RoCE device. It sits on Interface, which has the
	// addresses IPv4 and IPv6.
	Device    = "rxe0"
	Interface = "roce0"
	IPv4      = "192.0.2.1"
	IPv6      = "fd00::1"

	// PlainIPv4 is the address of PlainInterface, which has no RDMA device.
	PlainInterface = "plain0"
	PlainIPv4      = "198.51.100.1"

	// PeerIPv4, PeerIPv6 and PeerPlainIPv4 are the same for the second guest, if
	// there is one. Each pair of interfaces has a cable of its own, so the plain
	// one still works while a test breaks the other.
	PeerIPv4      = "192.0.2.2"
	PeerIPv6      = "fd00::2"
	PeerPlainIPv4 = "198.51.100.2"

	// NodeEnv holds the guest's Node.
	NodeEnv = "RCONN_TESTBED_NODE"

	// BinDir holds the job's programs and is on the PATH, ahead of /usr.
	BinDir = "/job"
)

// A Node says which guest of a job this is.
type Node string

// The nodes.
const (
	Alone  Node = "alone"
	First  Node = "first"
	Second Node = "second"
)

// What the host and the guest's first process agree on.
const (
	// ModuleDir holds kernel modules, to be loaded in the order of their names.
	ModuleDir = "/modules"
	// CommandFile holds the command of each Node, as a JSON object of arrays.
	CommandFile = "/command.json"
	// UsrTag names the share that holds the host's /usr.
	UsrTag = "usr"
	// RDMACoreFile holds the job's Installation, as JSON. RDMACoreTag names the
	// share that holds its prefix, if it has one.
	RDMACoreFile = "/rdma-core.json"
	RDMACoreTag  = "rdma-core"
	// VerdictPort is the serial port that takes Passed, or what went wrong.
	// It is not the console, so nothing that a job prints can pass for it.
	VerdictPort = "/dev/ttyS1"
	Passed      = "passed"
)
