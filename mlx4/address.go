package mlx4

import (
	"encoding/binary"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	// In PortPD.
	withVLAN = 1 << 29
	// In GlobalBits.
	withGRH = 1 << 7

	// The adapter numbers rates from here, and takes 0 for the port's own.
	staticRateBase = 5
	// multicastLID is any LID of that kind. The adapter wants one even on Ethernet.
	multicastLID = 0xc000
)

// CreateAH needs no command: each datagram's WQE carries the whole path. The
// vector is a datagramSegment that lacks only the receiver.
func (d *device) CreateAH(pd driver.PD, path driver.Path) (ah driver.AH, err error) {
	if path.Ethernet && path.IsGlobal == 0 {
		return ah, fmt.Errorf("mlx4: %w: a path on Ethernet needs a GID", driver.ErrInvalid)
	}
	var vector datagramSegment
	portPD, flow := uint32(path.PortNum)<<24|pd.Number, uint32(0)
	if path.Ethernet {
		priority := path.SL & 7
		flow, vector.MAC = uint32(priority)<<29, path.DestMAC
		if path.Tagged {
			portPD |= withVLAN
			vector.VLAN = mlx.Big16(uint16(priority)<<13 | path.VLAN&0xfff)
		}
		if path.DGID[0] == 0xff {
			vector.LID = mlx.Big16(multicastLID)
		}
	} else {
		flow, vector.LID, vector.GlobalBits = uint32(path.SL)<<28, mlx.Big16(path.DLID), path.SrcPathBits&^withGRH
	}
	if path.IsGlobal != 0 {
		flow |= uint32(path.TrafficClass)<<20 | path.FlowLabel&0xfffff
		vector.GlobalBits |= withGRH
		vector.GID, vector.GIDIndex, vector.HopLimit = path.DGID, path.SGIDIndex, path.HopLimit
	}
	if path.StaticRate != 0 {
		vector.StaticRate = staticRateBase + path.StaticRate
	}
	vector.PortPD, vector.Flow = mlx.Big32(portPD), mlx.Big32(flow)
	copy(ah.Vector[:], uverbs.Bytes(&vector))
	return ah, nil
}

func (l *wqeLine) putDatagram(to *driver.Destination) (end uint) {
	*(*driver.AddressVector)(l[controlSize:]) = to.Vector
	segment := uverbs.View[datagramSegment](l[controlSize:])
	segment.QP, segment.QKey = mlx.Big32(uint32(to.QP)), mlx.Big32(uint32(to.QKey))
	return controlSize + datagramSize
}

// loopbackMAC is the destination that a raw packet's control segment repeats, so
// that the adapter can turn back a frame for one of its own functions. We never
// read through a Segment's address, so such a frame must be inline or have a To.
// Any other goes to the wire.
func loopbackMAC(request *driver.SendRequest) (high uint16, low uint32) {
	const macSize = 6
	mac := request.Inline
	if len(mac) < macSize {
		if request.To == nil {
			return 0, 0
		}
		mac = request.To.Vector[datagramSize-macSize:]
	}
	return binary.BigEndian.Uint16(mac), binary.BigEndian.Uint32(mac[2:])
}
