package nldev

const familyRDMA = 20

// The commands, from <rdma/rdma_netlink.h>.
const (
	clientNLDev = 5 << 10

	cmdGetDevices = clientNLDev + 1
	cmdGetQP      = clientNLDev + 10
	cmdGetCMIDs   = clientNLDev + 11
	cmdGetChardev = clientNLDev + 15
)

// Their attributes.
const (
	attrDevIndex    = 1
	attrDevName     = 2
	attrPortIndex   = 3
	attrNodeGUID    = 6
	attrNodeType    = 14
	attrLocalQP     = 21
	attrState       = 27
	attrCMIDs       = 30
	attrSource      = 33
	attrDestination = 34
	attrChardevType = 69
	attrChardevName = 70
	attrChardevABI  = 71
	attrDriverID    = 73
)

// Values that no header for user space gives.
const (
	nodeTypeRNIC = 4 // an iWARP device
	qpStateError = 6
)
