package rdma

import (
	"fmt"
	"slices"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Family is the devices that one transport uses. iWARP's are apart, because they
// take the TCP port.
type Family bool

// The families.
const (
	RoCEAndInfiniBand Family = false
	IWARP             Family = true
)

func familyOf(device verbs.DeviceInfo) Family { return Family(device.IWARP) }

// Transport returns the name by which users ask for the family.
func (f Family) Transport() string {
	if f == IWARP {
		return "iwarp"
	}
	return "rdma"
}

func (f Family) framing(dialled bool) qpstream.Framing {
	if f == IWARP {
		return qpstream.IWARP{Dialled: dialled}
	}
	return qpstream.Immediate{}
}

// requests is how many of the device's requests one of a stream's can become.
func (f Family) requests() int { return f.framing(false).Requests() }

// sendDepth is what the device must give for a stream to have this capacity.
func (f Family) sendDepth(capacity verbs.Capacity) int {
	return f.framing(false).Capacity(capacity).SendDepth
}

// footprint bounds what a new stream pins.
func (f Family) footprint(sizes qpstream.Sizes) int {
	sizes.SendDepth = f.sendDepth(sizes.Capacity())
	return sizes.Footprint()
}

// among returns at least one device, or an error.
func (f Family) among(devices []verbs.DeviceInfo) ([]verbs.DeviceInfo, error) {
	own := slices.DeleteFunc(slices.Clone(devices), func(device verbs.DeviceInfo) bool { return familyOf(device) != f })
	if len(own) == 0 {
		return nil, f.refuse(verbs.ErrNoDevice, devices[0])
	}
	return own, nil
}

// require fails unless the device that an address leads to is of the family.
func (f Family) require(device verbs.DeviceInfo) error {
	if familyOf(device) != f {
		return f.refuse(cm.ErrNoRoute, device)
	}
	return nil
}

func (f Family) refuse(kind error, other verbs.DeviceInfo) error {
	return fmt.Errorf("%w for the transport %s: %s needs the transport %s", kind, f.Transport(), other.Name, familyOf(other).Transport())
}
