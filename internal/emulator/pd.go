package emulator

import (
	"cmp"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// access is a set of rights. The values are the kernel's.
type access uint32

const (
	localWrite access = 1 << iota
	remoteWrite
	remoteRead
	remoteAtomic
)

type pd struct {
	users
	device *device
	number uint32
}

func (c *command) allocPD(*struct{}) (response uverbs.AllocPDResponse, _ error) {
	number, err := c.device.pds.vacancy()
	if err != nil {
		return response, err
	}
	if err := c.context.AllocPD(number, c.private); err != nil {
		return response, err
	}
	p := &pd{device: c.device, number: number}
	c.device.pds.entries[number] = p
	return uverbs.AllocPDResponse{PDHandle: c.add(p)}, nil
}

func (p *pd) destroy() { delete(p.device.pds.entries, p.number) }

// A region is registered memory. Its one key is both local and remote.
type region struct {
	users
	pin
	pd     *pd
	key    uint32
	start  uint64 // the address by which requests know it
	access access
}

func (c *command) register(r *uverbs.RegMRRequest) (response uverbs.RegMRResponse, _ error) {
	rights := access(r.AccessFlags)
	owner, err := find[*pd](c.deviceFile, r.PDHandle)
	if err != nil || rights&(remoteWrite|remoteAtomic) != 0 && rights&localWrite == 0 || (r.Start^r.HcaVA)%pageSize != 0 {
		return response, syscall.EINVAL
	}
	key, err := c.device.regions.vacancy()
	if err != nil {
		return response, err
	}
	pinned, err := c.host.memory.pin(r.Start, r.Length)
	if err != nil {
		return response, cmp.Or(c.device.model.PinFailure, err)
	}
	m := &region{pin: pinned, pd: owner, key: key, start: r.HcaVA, access: rights}
	c.device.regions.entries[key] = m
	owner.users++
	return uverbs.RegMRResponse{MRHandle: c.add(m), Lkey: key, Rkey: key}, nil
}

func (m *region) destroy() {
	m.pd.device.host.memory.unpin(m.pin)
	delete(m.pd.device.regions.entries, m.key)
	m.pd.users--
}

// reach returns the memory that a key names, if the domain has those rights to
// all of it. As on an adapter, the key of no bytes is not looked at.
func (p *pd) reach(key uint32, address uint64, length uint32, needs access) ([]byte, bool) {
	if length == 0 {
		return nil, true
	}
	m := p.device.regions.entries[key]
	if m == nil || m.pd != p || m.access&needs != needs {
		return nil, false
	}
	return within(m.bytes, m.start, address, uint64(length))
}

func (p *pd) gather(segments []driver.Segment, needs access) (pieces, bool) {
	found := make(pieces, len(segments))
	for i, segment := range segments {
		var ok bool
		if found[i], ok = p.reach(uint32(segment.Key), segment.Address, segment.Length, needs); !ok {
			return nil, false
		}
	}
	return found, true
}

// pieces are one run of bytes, scattered.
type pieces [][]byte

func (p pieces) length() (length uint64) {
	for _, piece := range p {
		length += uint64(len(piece))
	}
	return length
}

// fill copies as much of from as fits.
func (p pieces) fill(from pieces) {
	var room []byte
	for _, rest := range from {
		for len(rest) > 0 && (len(room) > 0 || len(p) > 0) {
			if len(room) == 0 {
				room, p = p[0], p[1:]
			}
			n := copy(room, rest)
			room, rest = room[n:], rest[n:]
		}
	}
}

// An addressHandle only holds its domain: a descriptor has the address itself.
type addressHandle struct {
	users
	pd *pd
}

func (c *command) createAH(r *uverbs.CreateAHRequest) (uverbs.Handle, error) {
	owner, err := find[*pd](c.deviceFile, r.PDHandle)
	if err != nil || !c.device.port.allows(r.Attr.Dest()) {
		return 0, syscall.EINVAL
	}
	if resolver, ok := c.context.(AddressResolver); ok && c.device.port.lid == 0 {
		if err := resolver.Resolve(r.Attr.DGID, c.private); err != nil {
			return 0, err
		}
	}
	owner.users++
	return c.add(&addressHandle{pd: owner}), nil
}

func (a *addressHandle) destroy() { a.pd.users-- }
