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

// bnxt is as much of a Broadcom BCM57508 with WQEs of a fixed size as the tests need. Its commands
// are in <rdma/bnxt_re-abi.h>, and its descriptors in rdma-core's providers/bnxt_re/bnxt_re-abi.h.
type bnxt struct{}

const (
	bnxtWQESize, bnxtHeaderSize, bnxtCQESize = 128, 32, 32
	bnxtDoorbells                            = 0x7000
)

func (bnxt) Model() emulator.Model {
	return emulator.Model{Name: "bnxt_re0", Driver: uverbs.DriverBNXTRE, ABI: 1, QueueDepth: 65407, Segments: 6, CQEntries: 1<<20 - 1, Inline: 96}
}

func (a bnxt) Open(private uverbs.Private) (emulator.Context, error) {
	const hasChip, hasMode = 1, 2
	copy(private.Response, uverbs.Bytes(&struct {
		_, queuePairs, pageSize, cqeSize, greatestCQ, _ uint32
		has                                             uint64
		chip                                            uint32
	}{queuePairs: 1 << 15, pageSize: 4096, cqeSize: bnxtCQESize, greatestCQ: a.Model().CQEntries, has: hasChip | hasMode, chip: 0x1750}))
	return &bnxtContext{cqs: map[uint32]*bnxtCQ{}, qps: map[uint32]*bnxtQP{}}, nil
}

type bnxtContext struct {
	emulator.Context
	cqs map[uint32]*bnxtCQ
	qps map[uint32]*bnxtQP
}

// Map has the page in which the kernel would name a new address handle.
func (*bnxtContext) Map(offset uint64, size int) ([]byte, error) {
	if offset != 0 {
		return nil, syscall.EINVAL
	}
	return make([]byte, size), nil
}

func (c *bnxtContext) MapRegisters(page uint64, _ int) (emulator.OnStore, error) {
	if page != bnxtDoorbells {
		return nil, syscall.EINVAL
	}
	return func(_ int, stored []byte) {
		const sends, receives, armForSolicited, armForAll, mask = 0, 1, 5, 6, 1<<20 - 1
		index, queue := le.Uint32(stored)&mask, le.Uint32(stored[4:])
		switch number := queue & mask; queue >> 28 {
		case sends:
			c.qps[number].fetch(index)
		case receives:
			c.qps[number].receives.tail = index
		case armForSolicited:
			c.cqs[number].forSolicited = true
		case armForAll:
			c.cqs[number].forAll = true
		}
	}, nil
}

func (*bnxtContext) AllocPD(number uint32, private uverbs.Private) error {
	le.PutUint32(private.Response, number)
	le.PutUint64(private.Response[8:], bnxtDoorbells)
	return nil
}

// bnxtDepth is the size of a ring, which keeps one entry empty.
func bnxtDepth(entries uint32) int { return 1 << bits.Len32(entries) }

type bnxtCQ struct {
	emulator.CQ
	notifier
	ring  [][bnxtCQESize]byte
	count int
}

func (c *bnxtContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	const tail, phase = 0, 1
	ring := memoryAt(le.Uint64(private.Request), bnxtDepth(spec.Entries)*bnxtCQESize)
	c.cqs[spec.Number] = &bnxtCQ{notifier: notifier{notify: spec.Notify}, ring: uverbs.Elements[[bnxtCQESize]byte](ring)}
	copy(private.Response, uverbs.Bytes(&[...]uint32{spec.Number, tail, phase}))
	return c.cqs[spec.Number], nil
}

func (c *bnxtCQ) Entries() uint32 { return uint32(len(c.ring)) }

var (
	bnxtOps = map[byte]emulator.Op{
		0: emulator.OpSend, 1: emulator.OpSendImmediate, 4: emulator.OpWrite, 5: emulator.OpWriteImmediate, 6: emulator.OpRead,
	}
	bnxtReceiveFlags = map[emulator.Op]uint64{emulator.OpSendImmediate: 0x2, emulator.OpWriteImmediate: 0x2 | 0x8}
	bnxtErrors       = map[driver.Status]uint64{driver.RemoteAccessError: 0x7, driver.RetriesExceeded: 0xa}
)

func (c *bnxtCQ) Write(done emulator.Completion) bool {
	const ofReceive = 1 << 1
	header := uint64(c.count/len(c.ring)+1)&1 | bnxtErrors[done.Status]<<8
	cqe := [...]uint64{done.QPHandle, uint64(done.Tag.Index) + 1, 0, header}
	if done.Receive {
		header |= ofReceive | bnxtReceiveFlags[done.Op]<<16 | uint64(done.Tag.Index)<<32
		cqe = [...]uint64{uint64(done.Length) | uint64(done.Immediate)<<32, done.QPHandle, 0, header}
	}
	copy(c.ring[c.count%len(c.ring)][:], uverbs.Bytes(&cqe))
	c.count++
	c.completed(done)
	return true
}

// A bnxtRing has the WQEs from its head up to the tail that the doorbell has named.
type bnxtRing struct {
	wqes       [][bnxtWQESize]byte
	head, tail uint32
}

func bnxtRingAt(address uint64, entries uint32) bnxtRing {
	return bnxtRing{wqes: uverbs.Elements[[bnxtWQESize]byte](memoryAt(address, bnxtDepth(entries)*bnxtWQESize))}
}

func (r *bnxtRing) take() (wqe []byte, tag emulator.Tag) {
	wqe, tag.Index = r.wqes[r.head][:], r.head
	r.head = (r.head + 1) % uint32(len(r.wqes))
	return wqe[:16*wqe[2]], tag
}

type bnxtQP struct {
	simpleQP
	sends, receives bnxtRing
}

func (c *bnxtContext) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	const reservedSends = 128
	c.qps[spec.Number] = &bnxtQP{
		simpleQP: simpleQP{grant: emulator.Grant{Caps: spec.Caps, Handle: le.Uint64(private.Request[16:])}},
		sends:    bnxtRingAt(le.Uint64(private.Request), spec.Caps.MaxSendWR+reservedSends),
		receives: bnxtRingAt(le.Uint64(private.Request[8:]), spec.Caps.MaxRecvWR),
	}
	le.PutUint32(private.Response, spec.Number)
	return c.qps[spec.Number], nil
}

func (q *bnxtQP) fetch(tail uint32) {
	const signaled, solicited, isInline = 0x1, 0x8, 0x10
	for q.sends.head != tail {
		wqe, tag := q.sends.take()
		flags := wqe[1]
		send := emulator.Send{Tag: tag, Op: bnxtOps[wqe[0]], Signaled: flags&signaled != 0, Solicited: flags&solicited != 0}
		if send.Op == emulator.OpSendImmediate || send.Op == emulator.OpWriteImmediate {
			send.Immediate = le.Uint32(wqe[4:])
		}
		if send.Op >= emulator.OpWrite {
			send.Remote = driver.Remote{Address: le.Uint64(wqe[16:]), Key: driver.RemoteKey(le.Uint32(wqe[24:]))}
		}
		if flags&isInline != 0 {
			send.Inline = slices.Clone(wqe[bnxtHeaderSize:][:le.Uint32(wqe[8:])])
		} else {
			send.Segments = bnxtSegments(wqe)
		}
		q.fetched = append(q.fetched, send)
	}
}

func (q *bnxtQP) NextRecv() (emulator.Recv, bool) {
	if q.receives.head == q.receives.tail {
		return emulator.Recv{}, false
	}
	wqe, tag := q.receives.take()
	return emulator.Recv{Tag: tag, Segments: bnxtSegments(wqe)}, true
}

func bnxtSegments(wqe []byte) (segments []driver.Segment) {
	for s := range slices.Chunk(wqe[bnxtHeaderSize:], 16) {
		segments = appendSegment(segments, le.Uint64(s), le.Uint32(s[8:]), le.Uint32(s[12:]))
	}
	return segments
}
