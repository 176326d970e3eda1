//go:build linux && amd64

package oracle

import (
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The types in this file make a provider look like one of our back ends.
// testdata/verbs.c has the other half of each method. What the comparison never
// calls is left to the nil interfaces.

type vendorDevice struct {
	driver.Device
	*process
}

// openVendor also makes the one PD.
func openVendor(p *process) (vendorDevice, driver.PD, error) {
	_, err := p.call(msgOpen, nil)
	require.NoError(p.t, rdmaCore.VerifyProcess(p.pid))
	return vendorDevice{process: p}, driver.PD{}, err
}

// A vendorObject is known to the provider by its address.
type vendorObject struct {
	*process
	address uint64
	handle  uverbs.Handle
}

func (d vendorDevice) create(verb messageKind, arguments words) (vendorObject, words, error) {
	reply, err := d.call(verb, arguments)
	o := vendorObject{d.process, reply.take(), uverbs.Handle(len(d.kernel.objects) - 1)}
	return o, reply, err
}

func (o vendorObject) Handle() uverbs.Handle { return o.handle }

func (o vendorObject) run(verb messageKind, arguments words) (words, error) {
	return o.call(verb, append(wordsOf(o.address), arguments...))
}

func (o vendorObject) do(verb messageKind, arguments words) error {
	_, err := o.run(verb, arguments)
	return err
}

func (o vendorObject) post(verb messageKind, chain words) (int, error) {
	reply, err := o.run(verb, chain)
	return int(reply.take()), err
}

type vendorCQ struct {
	driver.CQ
	object     vendorObject
	entries    int
	timestamps bool
}

func (d vendorDevice) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	o, reply, err := d.create(msgCreateCQ, wordsOf(uint64(request.CQE), flag(request.Timestamps)))
	return &vendorCQ{object: o, entries: int(reply.take()), timestamps: request.Timestamps}, err
}

func (c *vendorCQ) Handle() uverbs.Handle { return c.object.handle }

func (c *vendorCQ) Entries() int { return c.entries }

func (c *vendorCQ) Arm(solicitedOnly bool) error {
	return c.object.do(msgArmCQ, wordsOf(flag(solicitedOnly)))
}

func (c *vendorCQ) EventRead() {
	if err := c.object.do(msgCQEvent, nil); err != nil {
		c.object.t.Fatalf("the provider could not take an event: %v", err)
	}
}

func (c *vendorCQ) Resize(entries int) error {
	reply, err := c.object.run(msgResizeCQ, wordsOf(uint64(entries)))
	c.entries = int(reply.take())
	return err
}

func (c *vendorCQ) Poll(completions []driver.Completion) (count int, err error) {
	const withGRH, withImmediate, checksumOK, withInvalidated = 1, 2, 4, 8
	reply, err := c.object.run(msgPollCQ, wordsOf(uint64(len(completions)), flag(c.timestamps)))
	for ; len(reply) > 0; count++ {
		wc := driver.Completion{
			ID: driver.RequestID(reply.take()), Status: driver.Status(reply.take()), VendorError: uint32(reply.take()),
			QP: driver.QPNumber(reply.take()), Kind: driver.Kind(reply.take()), Length: uint32(reply.take()),
		}
		flags, immediate := reply.take(), uint32(reply.take())
		wc.HasGRH, wc.ChecksumOK = flags&withGRH != 0, flags&checksumOK != 0
		if wc.HasImmediate = flags&withImmediate != 0; wc.HasImmediate {
			wc.Immediate = immediate
		}
		if wc.HasInvalidated = flags&withInvalidated != 0; wc.HasInvalidated {
			wc.Invalidated = driver.RemoteKey(immediate)
		}
		wc.SourceQP, wc.SourceLID = driver.QPNumber(reply.take()), uint16(reply.take())
		wc.ServiceLevel, wc.PathBits = uint8(reply.take()), uint8(reply.take())
		wc.PKeyIndex, wc.Timestamp = uint16(reply.take()), reply.take()
		completions[count] = wc
	}
	return count, err
}

type vendorSRQ struct {
	vendorObject
	depth, segments int
}

func (d vendorDevice) CreateSRQ(request driver.SRQRequest) (driver.SRQ, error) {
	var cq uint64
	if request.XRC != nil {
		cq = request.XRC.CQ.(*vendorCQ).object.address
	}
	o, reply, err := d.create(msgCreateSRQ, wordsOf(uint64(request.MaxWR), uint64(request.MaxSGE), cq))
	return vendorSRQ{o, int(reply.take()), int(reply.take())}, err
}

func (s vendorSRQ) Number() driver.SRQNumber    { return driver.SRQNumber(s.handle) }
func (s vendorSRQ) Caps() (depth, segments int) { return s.depth, s.segments }
func (s vendorSRQ) Destroy() error              { return s.do(msgDestroySRQ, nil) }

func (s vendorSRQ) PostRecv(requests []driver.RecvRequest) (int, error) {
	return s.post(msgPostSRQ, receiveWords(requests))
}

type vendorQP struct {
	vendorObject
	number driver.QPNumber
	caps   uverbs.QPCaps
}

func (d vendorDevice) CreateQP(request driver.QPRequest) (driver.QP, error) {
	srq, _ := request.SRQ.(vendorSRQ)
	arguments := wordsOf(uint64(request.QPType), uint64(request.SQSigAll),
		request.SendCQ.(*vendorCQ).object.address, request.RecvCQ.(*vendorCQ).object.address, srq.address)
	for _, capacity := range capsOf(request.QPCaps) {
		arguments = arguments.put(uint64(capacity))
	}
	o, reply, err := d.create(msgCreateQP, arguments.put(flag(d.kernel.subject.DeclaresOps)))
	return vendorQP{o, driver.QPNumber(reply.take()), uverbs.QPCaps{
		MaxSendWR: uint32(reply.take()), MaxRecvWR: uint32(reply.take()),
		MaxSendSGE: uint32(reply.take()), MaxRecvSGE: uint32(reply.take()), MaxInlineData: uint32(reply.take()),
	}}, err
}

func (q vendorQP) Number() driver.QPNumber { return q.number }
func (q vendorQP) Caps() uverbs.QPCaps     { return q.caps }
func (q vendorQP) Destroy() error          { return q.do(msgDestroyQP, nil) }

func (q vendorQP) Modify(r uverbs.ModifyQPRequest) error {
	return q.do(msgModifyQP,
		wordsOf(uint64(r.AttrMask), uint64(r.QPState), uint64(r.PortNum), uint64(r.DestQPNum), uint64(r.PathMTU)).
			putPath(uverbs.AHAttr{DGID: r.Dest.DGID, IsGlobal: r.Dest.IsGlobal, PortNum: r.Dest.PortNum}))
}

func (q vendorQP) PostRecv(requests []driver.RecvRequest) (int, error) {
	return q.post(msgPostRecv, receiveWords(requests))
}

func (q vendorQP) PostSend(requests []driver.SendRequest) (int, error) {
	chain := wordsOf(uint64(len(requests)))
	for _, r := range requests {
		var to driver.Destination
		if r.To != nil {
			to = *r.To
		}
		compareOrAdd := r.Compare
		if r.Op == driver.OpFetchAdd {
			compareOrAdd = r.Add
		}
		chain = chain.put(uint64(r.ID), uint64(r.Op), uint64(r.Flags), uint64(r.Immediate), uint64(r.Invalidate),
			uint64(r.RemoteSRQ), r.Remote.Address, uint64(r.Remote.Key), compareOrAdd, r.Swap,
			le.Uint64(to.Vector[:]), uint64(to.QP), uint64(to.QKey)).putSegments(r.Segments).putBytes(r.Inline)
	}
	return q.post(msgPostSend, chain)
}

// CreateAH returns a vector that holds the address of the provider's handle.
func (d vendorDevice) CreateAH(_ driver.PD, path driver.Path) (ah driver.AH, err error) {
	reply, err := d.call(msgCreateAH, words(nil).putPath(path.AHAttr))
	copy(ah.Vector[:], reply)
	return ah, err
}

func receiveWords(requests []driver.RecvRequest) words {
	chain := wordsOf(uint64(len(requests)))
	for _, r := range requests {
		chain = chain.put(uint64(r.ID)).putSegments(r.Segments)
	}
	return chain
}

func (w words) putSegments(segments []driver.Segment) words {
	w = w.put(uint64(len(segments)))
	for _, s := range segments {
		w = w.put(s.Address, uint64(s.Length), uint64(s.Key))
	}
	return w
}

func (w words) putPath(a uverbs.AHAttr) words {
	return w.putBytes(a.DGID[:]).put(uint64(a.FlowLabel), uint64(a.SGIDIndex), uint64(a.HopLimit), uint64(a.TrafficClass),
		uint64(a.DLID), uint64(a.SL), uint64(a.SrcPathBits), uint64(a.StaticRate), uint64(a.IsGlobal), uint64(a.PortNum))
}
