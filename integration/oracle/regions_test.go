//go:build linux && amd64

package oracle

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A registration is memory that has a key, which is how mthca names its rings. The
// key is also its handle. It is no object: only one side makes one for a resize
// that we refuse by ourselves, and objects must keep their numbers on both.
type registration struct {
	uverbs.RegMRRequest
	memory []byte
}

const firstKey = 0x1230

func (k *fakeKernel) regMR(request *uverbs.RegMRRequest, private uverbs.Private) (response uverbs.RegMRResponse, _ error) {
	atItsAddress := request.HcaVA == request.Start
	k.note(uverbs.CmdRegMR, private, uint32(request.Length), request.AccessFlags, uint32(request.PDHandle), uint32(flag(atItsAddress)))
	memory, ok := k.find(request.Start, int(request.Length))
	if !ok || !atItsAddress && request.HcaVA != 0 {
		return response, syscall.EFAULT
	}
	key := uint32(firstKey)
	for k.registered[key] != nil {
		key++
	}
	k.registered[key] = &registration{*request, memory}
	if atItsAddress { // no queue will hold it, so it is compared as the domain's
		k.objects[request.PDHandle].share(ringRegion, memory, nil)
	}
	return uverbs.RegMRResponse{MRHandle: uverbs.Handle(key), Lkey: key, Rkey: key}, nil
}

func (k *fakeKernel) deregMR(request *uverbs.HandleRequest, _ uverbs.Private) (struct{}, error) {
	delete(k.registered, uint32(request.Handle))
	return struct{}{}, nil
}

// An object is also its emulator.Regions.

func (o *object) Hold(pd, key uint32, size int, _ bool) ([]byte, error) {
	ring, ok := o.Read(pd, key, 0, size)
	if !ok {
		return nil, syscall.EINVAL
	}
	o.share(ringRegion, ring, nil)
	return ring, nil
}

func (o *object) Release(key uint32) { o.Unpin(o.kernel.registered[key].memory) }

// Read takes an offset for an address. The two sides' addresses differ, so those in
// their descriptors have been made offsets for the comparison.
func (o *object) Read(pd, key uint32, offset uint64, size int) ([]byte, bool) {
	r := o.kernel.registered[key]
	if r == nil || uint32(r.PDHandle) != pd || offset > r.Length || uint64(size) > r.Length-offset {
		return nil, false
	}
	return r.memory[offset:][:size], true
}
