//go:build linux && amd64

package bridge

import (
	"math/bits"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// irdma is as much of an Intel E810 in RoCE mode as the tests need. Its commands are in
// <rdma/irdma-abi.h>, and its descriptors in rdma-core's providers/irdma/defs.h.
type irdma struct{}

const (
	irdmaQuantum    = 32 // the unit of all its rings
	irdmaValid      = 1 << 63
	irdmaShadowSize = 64
	irdmaDoorbells  = 0x5000
	irdmaCQDoorbell = 64
)

func (irdma) Model() emulator.Model {
	return emulator.Model{Name: "irdma0", Driver: uverbs.DriverIRDMA, ABI: 5, QueueDepth: 4063, Segments: 13, CQEntries: 1<<20 - 2, Inline: 101}
}

func (a irdma) Open(private uverbs.Private) (emulator.Context, error) {
	const resizesCQs = 2
	model := a.Model()
	copy(private.Response, uverbs.Bytes(&struct {
		_                                                                           [2]uint64
		features, doorbells                                                         uint64
		segments, readSegments, inline, recvQuanta, sendQuanta, leastCQ, greatestCQ uint32
		chunk                                                                       uint16
		generation                                                                  uint8
	}{
		features: resizesCQs, doorbells: irdmaDoorbells, segments: model.Segments, readSegments: model.Segments, inline: model.Inline,
		recvQuanta: 32768, sendQuanta: 2048, leastCQ: 1, greatestCQ: model.CQEntries + 1, chunk: 8, generation: 2,
	}))
	return &irdmaContext{cqs: map[uint32]*irdmaCQ{}, qps: map[uint32]*irdmaQP{}}, nil
}

type irdmaContext struct {
	emulator.Context
	cqs map[uint32]*irdmaCQ
	qps map[uint32]*irdmaQP
}

func (*irdmaContext) Map(uint64, int) ([]byte, error) { return nil, syscall.EINVAL }

func (c *irdmaContext) MapRegisters(page uint64, _ int) (emulator.OnStore, error) {
	if page != irdmaDoorbells {
		return nil, syscall.EINVAL
	}
	return func(offset int, stored []byte) {
		switch number := le.Uint32(stored); offset {
		case 0:
			c.qps[number].fetch()
		case irdmaCQDoorbell:
			c.cqs[number].arm()
		}
	}, nil
}

func (*irdmaContext) AllocPD(number uint32, private uverbs.Private) error {
	le.PutUint32(private.Response, number)
	return nil
}

// An irdmaRing's valid bit is 1 on the first lap, and then alternates.
type irdmaRing struct {
	quanta [][4]uint64
	count  int
}

func irdmaRingAt(address uint64, quanta int) irdmaRing {
	return irdmaRing{quanta: uverbs.Elements[[4]uint64](memoryAt(address, quanta*irdmaQuantum))}
}

func (r *irdmaRing) index() int       { return r.count % len(r.quanta) }
func (r *irdmaRing) validBit() uint64 { return uint64(r.count/len(r.quanta)+1) << 63 }
func (r *irdmaRing) hasNext() bool    { return r.quanta[r.index()][3]&irdmaValid == r.validBit() }

func (r *irdmaRing) put(quantum [4]uint64) {
	quantum[3] |= r.validBit()
	r.quanta[r.index()] = quantum
	r.count++
}

// take returns the bytes of a WQE, which never wraps.
func (r *irdmaRing) take(quanta int) (wqe []byte) {
	for range quanta {
		wqe = append(wqe, uverbs.Bytes(&r.quanta[r.index()])...)
		r.count++
	}
	return wqe
}

type irdmaCQ struct {
	emulator.CQ
	notifier
	ring   irdmaRing
	shadow []byte
}

func (c *irdmaContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	c.cqs[spec.Number] = &irdmaCQ{
		notifier: notifier{notify: spec.Notify},
		ring:     irdmaRingAt(le.Uint64(private.Request), int(spec.Entries)), shadow: memoryAt(le.Uint64(private.Request[8:]), irdmaShadowSize),
	}
	copy(private.Response, uverbs.Bytes(&[...]uint32{spec.Number, spec.Entries}))
	return c.cqs[spec.Number], nil
}

func (c *irdmaCQ) Entries() uint32 { return uint32(len(c.ring.quanta)) }

func (c *irdmaCQ) arm() {
	const forAll, forSolicited = 1 << 14, 1 << 15
	wanted := le.Uint64(c.shadow[32:])
	c.forAll, c.forSolicited = wanted&forAll != 0, wanted&forSolicited != 0
}

var (
	// A send's opcode does not say whether it has immediate data, but does say whether it is solicited.
	irdmaSendOps = map[uint64]emulator.Send{
		0x0: {Op: emulator.OpWrite}, 0xd: {Op: emulator.OpWrite, Solicited: true}, 0x1: {Op: emulator.OpRead},
		0x3: {Op: emulator.OpSend}, 0x5: {Op: emulator.OpSend, Solicited: true},
	}
	irdmaSentOps = map[emulator.Op]uint64{emulator.OpSend: 0x3, emulator.OpSendImmediate: 0x3, emulator.OpRead: 0x1}
	// A receive's completion has the opcode of the packet.
	irdmaReceivedOps = map[emulator.Op]uint64{emulator.OpSend: 0x4, emulator.OpSendImmediate: 0x5, emulator.OpWriteImmediate: 0xb}
	irdmaErrors      = map[driver.Status]uint64{driver.RemoteAccessError: 3, driver.RetriesExceeded: 8}
)

func (c *irdmaCQ) Write(done emulator.Completion) bool {
	const flush, hasSecondHalf, failed, ofSend, hasImmediate = 1 << 16, 1 << 50, 1 << 55, 1 << 62, 1 << 62
	header := uint64(done.Tag.Index) << 32
	if done.Receive {
		header |= irdmaReceivedOps[done.Op] << 56
	} else {
		header |= irdmaSentOps[done.Op]<<56 | ofSend
	}
	if done.Status != driver.Success {
		header |= failed | flush | irdmaErrors[done.Status]
	}
	immediate := done.Receive && done.Op != emulator.OpSend
	if immediate {
		header |= hasSecondHalf
	}
	c.ring.put([...]uint64{uint64(done.Length), done.QPHandle, uint64(done.QP) << 32, header})
	if immediate {
		c.ring.put([...]uint64{uint64(done.Immediate), 0, 0, hasImmediate})
	}
	c.completed(done)
	return true
}

type irdmaQP struct {
	simpleQP
	sends, receives irdmaRing
	receiveQuanta   int
}

func (c *irdmaContext) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	const writesWithImmediate, sendsWithImmediate = 1, 2
	caps, address := spec.Caps, le.Uint64(private.Request)
	sendQuanta := int(caps.MaxSendWR) * irdmaSlot(caps.MaxSendSGE+1, caps.MaxInlineData)
	q := &irdmaQP{receiveQuanta: irdmaSlot(caps.MaxRecvSGE, 0), sends: irdmaRingAt(address, sendQuanta)}
	q.receives = irdmaRingAt(address+uint64(sendQuanta*irdmaQuantum), int(caps.MaxRecvWR)*q.receiveQuanta) // the first fills its pages
	q.grant = emulator.Grant{Caps: caps, Handle: le.Uint64(private.Request[8:])}
	c.qps[spec.Number] = q
	copy(private.Response, uverbs.Bytes(&[...]uint32{spec.Number, caps.MaxSendWR, caps.MaxRecvWR, 0, 0, writesWithImmediate | sendsWithImmediate}))
	return q, nil
}

// irdmaQuanta is the size of a WQE. The first quantum holds one fragment or 8 bytes.
func irdmaQuanta(fragments, inline uint32) int { return 1 + int(max(fragments/2, (inline+22)/31)) }

func irdmaSlot(fragments, inline uint32) int {
	return 1 << bits.Len(uint(irdmaQuanta(fragments, inline)-1))
}

// fetch follows the doorbell, which has no index.
func (q *irdmaQP) fetch() {
	const filler, hasImmediate, isInline, signaled = 0xc, 1 << 47, 1 << 57, 1 << 62
	for q.sends.hasNext() {
		index := q.sends.index()
		header := q.sends.quanta[index][3]
		opcode, fragments, inline := header>>32&0x3f, uint32(header>>38&0xf)+1, uint32(header>>48&0xff)
		wqe := q.sends.take(irdmaQuanta(fragments, inline))
		if opcode == filler {
			continue
		}
		send := irdmaSendOps[opcode]
		send.Tag.Index, send.Signaled = uint32(index), header&signaled != 0
		if send.Op != emulator.OpSend {
			send.Remote = driver.Remote{Address: le.Uint64(wqe[16:]), Key: driver.RemoteKey(header)}
		}
		if header&hasImmediate != 0 {
			send.Op, send.Immediate = withImmediate[send.Op], le.Uint32(wqe)
		}
		switch {
		case header&isInline != 0:
			send.Inline = slices.Clone(wqe[8:16])
			for quantum := range slices.Chunk(wqe[irdmaQuantum:], irdmaQuantum) {
				send.Inline = append(send.Inline, quantum[:irdmaQuantum-1]...) // the last byte has a valid bit
			}
			send.Inline = send.Inline[:inline]
		case header&hasImmediate != 0:
			send.Segments = irdmaSegments(wqe[irdmaQuantum:])
		default:
			send.Segments = irdmaSegments(slices.Delete(wqe, 16, irdmaQuantum))
		}
		q.fetched = append(q.fetched, send)
	}
}

var withImmediate = map[emulator.Op]emulator.Op{emulator.OpSend: emulator.OpSendImmediate, emulator.OpWrite: emulator.OpWriteImmediate}

func (q *irdmaQP) NextRecv() (emulator.Recv, bool) {
	if !q.receives.hasNext() {
		return emulator.Recv{}, false
	}
	index := q.receives.index()
	wqe := q.receives.take(q.receiveQuanta)
	fragments := le.Uint64(wqe[24:])>>38&0xf + 1
	return emulator.Recv{Tag: emulator.Tag{Index: uint32(index)}, Segments: irdmaSegments(slices.Delete(wqe, 16, irdmaQuantum)[:16*fragments])}, true
}

func irdmaSegments(fragments []byte) (segments []driver.Segment) {
	for f := range slices.Chunk(fragments, 16) {
		segments = appendSegment(segments, le.Uint64(f), le.Uint32(f[8:]), le.Uint32(f[12:])&^(1<<31))
	}
	return segments
}
