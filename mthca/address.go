package mthca

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	// In GlobalBits.
	withGRH = 1 << 7

	// In SizeRate. Every firmware has throttled: one lane on Tavor, and a quarter
	// of the port's rate on the others.
	upTo2048Bytes = 3 << 4
	throttled     = 1
)

// CreateAH makes no kernel object. A mem-free adapter takes the whole vector in
// each datagram's WQE, and a Tavor fetches it from a region of the same domain.
func (d *device) CreateAH(pd driver.PD, path driver.Path) (ah driver.AH, err error) {
	vector := addressVector{
		PortPD: mlx.Big32(uint32(path.PortNum)<<24 | pd.Number), LID: mlx.Big16(path.DLID),
		GlobalBits: path.SrcPathBits &^ withGRH, SizeRate: upTo2048Bytes, Flow: mlx.Big32(uint32(path.SL) << 28),
		GID: [16]byte{15: 2}, // Arbel wants this even where it sends no GID
	}
	var port uverbs.QueryPortResponse
	if path.IsGlobal != 0 || path.StaticRate != 0 {
		if port, err = d.file.QueryPort(path.PortNum); err != nil {
			return ah, err
		}
	}
	if path.IsGlobal != 0 {
		vector.GlobalBits |= withGRH
		vector.Flow |= mlx.Big32(uint32(path.TrafficClass)<<20 | path.FlowLabel&0xfffff)
		// The ports' tables are one to the adapter.
		vector.GID, vector.GIDIndex, vector.HopLimit = path.DGID, (path.PortNum-1)*uint8(port.GIDTblLen)+path.SGIDIndex, path.HopLimit
	}
	if rate, known := rates[path.StaticRate]; known && rate < lanes[port.ActiveWidth]*int(port.ActiveSpeed) {
		vector.SizeRate |= throttled
	}
	if !d.memFree {
		return d.keepVector(pd.Handle, &vector)
	}
	copy(ah.Vector[:], uverbs.Bytes(&vector))
	return ah, nil
}

// rates decodes the static rates that such a port can exceed, in multiples of
// 2.5 Gb/s, which is also how it states its speed. lanes decodes its width.
var (
	rates = map[uint8]int{2: 1, 5: 2, 3: 4, 6: 8, 4: 12}
	lanes = map[uint8]int{1: 1, 2: 4, 4: 8, 8: 12}
)

// A vectorPage holds address vectors of one domain, and goes with the last.
type vectorPage struct {
	region
	taken occupancy
	users int
}

func (d *device) keepVector(pd uverbs.Handle, vector *addressVector) (ah driver.AH, _ error) {
	d.vectorsMu.Lock()
	defer d.vectorsMu.Unlock()
	page, err := d.vectorPageWithRoom(pd)
	if err != nil {
		return ah, err
	}
	place := page.taken.lowestFree()
	page.taken.set(place)
	page.users++

	kept := page.memory[place*vectorSize:]
	*uverbs.View[addressVector](kept) = *vector
	copy(ah.Vector[:], uverbs.Bytes(&vectorReference{Key: mlx.Big32(page.key), Address: mlx.Big64(uverbs.Address(kept))}))
	ah.Release = func() error { return d.releaseVector(pd, page, place) }
	return ah, nil
}

func (d *device) vectorPageWithRoom(pd uverbs.Handle) (*vectorPage, error) {
	for _, page := range d.vectors[pd] {
		if page.users < pageSize/vectorSize {
			return page, nil
		}
	}
	memory, err := d.newRegion(pd, pageSize, forVectors)
	if err != nil {
		return nil, err
	}
	page := &vectorPage{region: memory}
	d.vectors[pd] = append(d.vectors[pd], page)
	return page, nil
}

func (d *device) releaseVector(pd uverbs.Handle, page *vectorPage, place int) error {
	d.vectorsMu.Lock()
	defer d.vectorsMu.Unlock()
	page.taken.unset(place)
	if page.users--; page.users > 0 {
		return nil
	}
	if d.vectors[pd] = slices.DeleteFunc(d.vectors[pd], func(other *vectorPage) bool { return other == page }); len(d.vectors[pd]) == 0 {
		delete(d.vectors, pd)
	}
	return d.free(page.region)
}
