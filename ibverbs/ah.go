//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"encoding/binary"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// CreateAH puts a handle in the vector, and no address, since a request may outlive the AH.
func (c *context) CreateAH(pd driver.PD, path driver.Path) (driver.AH, error) {
	domain, attr := c.pds.get(pd.Handle), ahAttrOf(path.AHAttr)
	ibv, err := create(c.lib, "ibv_create_ah", func() *ibvAH { return c.lib.createAH(domain, &attr) })
	if err != nil {
		return driver.AH{}, err
	}
	ah := driver.AH{Handle: c.ahs.add(ibv)}
	binary.NativeEndian.PutUint32(ah.Vector[:], uint32(ah.Handle))
	return ah, nil
}

func handleIn(vector *driver.AddressVector) uverbs.Handle {
	return uverbs.Handle(binary.NativeEndian.Uint32(vector[:]))
}

func (c *context) DestroyAH(ah driver.AH) error {
	return c.ahs.remove(ah.Handle, func(ah *ibvAH) error {
		return c.lib.do("ibv_destroy_ah", func() int32 { return c.lib.destroyAH(ah) })
	})
}

func ahAttrOf(a uverbs.AHAttr) ibvAHAttr {
	return ibvAHAttr{
		IsGlobal: a.IsGlobal, DGID: a.DGID, FlowLabel: a.FlowLabel, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		PortNum: a.PortNum, DLID: a.DLID, SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate,
	}
}

func (a ibvAHAttr) dest() uverbs.QPDest {
	return uverbs.QPDest{
		IsGlobal: a.IsGlobal, DGID: a.DGID, FlowLabel: a.FlowLabel, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		PortNum: a.PortNum, DLID: a.DLID, SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate,
	}
}
