package mlx5

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	// withGRH in Global is for InfiniBand. On Ethernet the bit is reserved.
	withGRH       = 1 << 30
	gidIndexShift = 20
	flowLabelMask = 1<<gidIndexShift - 1
)

// CreateAH builds the vector that each datagram's WQE carries. The kernel's handle
// is never used again. Making it finds the next hop's MAC, and checks the path: a
// virtual function on InfiniBand, for one, must send a GRH.
func (d *device) CreateAH(pd driver.PD, path driver.Path) (driver.AH, error) {
	vector := addressVector{RateLevel: rateCode(path.StaticRate) << 4}
	var global uint32
	if path.Ethernet {
		source, err := d.file.QueryGID(path.PortNum, int(path.SGIDIndex))
		if err != nil {
			return driver.AH{}, fmt.Errorf("mlx5: looking up GID %d of port %d: %w", path.SGIDIndex, path.PortNum, err)
		}
		if source.RoCEv2 {
			vector.LID = mlx.Big16(sourcePort(path.FlowLabel))
		}
		vector.RateLevel |= path.SL & 7 << 1
	} else {
		global, vector.LID, vector.PathBits = withGRH, mlx.Big16(path.DLID), path.SrcPathBits&0x7f
		vector.RateLevel |= path.SL & 0xf
	}
	if path.IsGlobal != 0 {
		vector.Global = mlx.Big32(global | uint32(path.SGIDIndex)<<gidIndexShift | path.FlowLabel&flowLabelMask)
		vector.GID, vector.TrafficClass, vector.HopLimit = path.DGID, path.TrafficClass, path.HopLimit
	}

	var nextHop createAHResponse
	handle, err := d.file.CreateAH(pd.Handle, path.AHAttr, uverbs.Private{Response: uverbs.Bytes(&nextHop)})
	if err != nil {
		return driver.AH{}, err
	}
	vector.MAC = nextHop.MAC
	return driver.AH{Vector: driver.AddressVector(uverbs.Bytes(&vector)), InKernel: true, Handle: handle}, nil
}

// sourcePort folds a flow label into RoCE v2's range of ports, as Linux does, so
// that switches keep a flow on one route.
func sourcePort(flowLabel uint32) uint16 {
	const firstPort, bits = 0xc000, 14
	flowLabel &= flowLabelMask
	return firstPort | uint16(flowLabel^flowLabel>>bits)
}

// rateCode picks, among the limits that every adapter has, the lowest that is not
// below one of InfiniBand's static rates. 0 is no limit.
func rateCode(rate uint8) uint8 {
	// By the standard's numbers, in Gb/s. 2.5 is rounded up.
	speeds := [...]int{2: 3, 10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50}
	// The adapter has the standard's first nine, under higher numbers.
	const offset = 5
	if int(rate) < len(speeds) && speeds[rate] > 0 {
		for _, limit := range [...]uint8{2, 5, 3, 6, 4, 7, 8, 9, 10} {
			if speeds[limit] >= speeds[rate] {
				return limit + offset
			}
		}
	}
	return 0
}

func (b *block) putVector(to *driver.Destination) {
	*(*driver.AddressVector)(b[controlSize:]) = to.Vector
	vector := uverbs.View[addressVector](b[controlSize:])
	vector.QP, vector.QKey = mlx.Big32(longVector|uint32(to.QP)), mlx.Big32(uint32(to.QKey))
}
