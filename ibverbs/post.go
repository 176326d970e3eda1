//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type recvQueue struct {
	chain[ibvRecvWR]
	quirks
}

func (q *recvQueue) PostRecv(requests []driver.RecvRequest) (posted int, err error) {
	for posted < len(requests) && err == nil {
		batch := requests[posted:min(posted+chainLength, len(requests))]
		for i, r := range batch {
			q.write(i, r)
		}
		var more int
		more, err = q.run(len(batch))
		posted += more
	}
	return posted, err
}

func (q *recvQueue) write(i int, r driver.RecvRequest) {
	list, count := q.emptyList(i), int32(0)
	for _, s := range r.Segments {
		if s.Length > 0 { // to mlx4 and mthca, 0 means 2 GiB
			list[count] = sgeOf(s)
			count++
		}
	}
	if q.keepsOldSegment {
		count = max(count, 1)
	}
	q.requests[i] = ibvRecvWR{WRID: r.ID, SGList: addressOf(&list[0]), NumSGE: count}
	if i > 0 {
		q.requests[i-1].Next = addressOf(&q.requests[i])
	}
}

type sendQueue struct {
	chain[ibvSendWR]
	inline    []byte // in C's memory
	maxInline int
	ahs       *table[ibvAH] // nil, unless it sends datagrams

	// doorbell is set for a software device. See ringAgain.
	doorbell func() error
	unheard  bool // the last one was refused
}

func (q *sendQueue) alloc(lib *library, post call, caps uverbs.QPCaps) (err error) {
	q.maxInline = int(caps.MaxInlineData)
	q.inline, err = calloc[byte](lib, chainLength*q.maxInline)
	return errors.Join(err, q.chain.alloc(lib, post, caps.MaxSendSGE))
}

func (q *sendQueue) free(lib *library) {
	free(lib, q.inline)
	q.chain.free(lib)
}

func (q *sendQueue) PostSend(requests []driver.SendRequest) (posted int, err error) {
	if q.ahs != nil {
		q.ahs.mu.RLock() // the provider reads the address handles
		defer q.ahs.mu.RUnlock()
	}
	for posted < len(requests) && err == nil {
		var more int
		more, err = q.postBatch(requests[posted:min(posted+chainLength, len(requests))])
		posted += more
	}
	return posted, err
}

func (q *sendQueue) postBatch(batch []driver.SendRequest) (int, error) {
	var count int
	var invalid error
	for ; count < len(batch); count++ {
		if invalid = q.write(count, &batch[count]); invalid != nil {
			break
		}
	}
	if count == 0 {
		return 0, invalid
	}
	posted, err := q.run(count)
	if q.doorbell != nil && posted > 0 && (err != nil || q.unheard) {
		err = q.ringAgain(err, posted == count)
	}
	if err != nil {
		return posted, err
	}
	return posted, invalid
}

// ringAgain follows a doorbell that may have failed. The providers of rxe and siw ring with
// write(2), which the kernel refuses on most threads once the process has changed its user.
func (q *sendQueue) ringAgain(refusal error, allPosted bool) error {
	failure := q.doorbell()
	// On siw, ENOTCONN means that the connection is ending, which the flushed receives
	// report; or only that the queue pair was locked.
	if q.unheard = failure != nil; q.unheard && !errors.Is(failure, syscall.ENOTCONN) {
		return fmt.Errorf("ring doorbell: %w", failure)
	}
	if allPosted {
		return nil
	}
	return refusal
}

func (q *sendQueue) write(i int, r *driver.SendRequest) error {
	wr := &q.requests[i]
	if err := q.target(&wr.WR, r); err != nil {
		return err
	}
	wr.WRID, wr.Next, wr.Opcode, wr.SendFlags = r.ID, 0, r.Op, r.Flags
	if r.Op == driver.OpSendInvalidate {
		binary.NativeEndian.PutUint32(wr.ImmData[:], uint32(r.Invalidate))
	} else {
		binary.BigEndian.PutUint32(wr.ImmData[:], r.Immediate)
	}
	list := q.emptyList(i)
	wr.SGList, wr.NumSGE = addressOf(&list[0]), int32(len(r.Segments))
	for j, s := range r.Segments {
		list[j] = sgeOf(s)
	}
	if len(r.Inline) > 0 {
		bytes := q.inline[i*q.maxInline:][:len(r.Inline)]
		copy(bytes, r.Inline)
		list[0], wr.NumSGE = ibvSGE{Addr: uverbs.Address(bytes), Length: uint32(len(bytes))}, 1
		wr.SendFlags |= sendInline
	}
	if i > 0 {
		q.requests[i-1].Next = addressOf(wr)
	}
	return nil
}

var errClosedAH = fmt.Errorf("%w: the destination's address handle is closed", driver.ErrInvalid)

// target fills the arm of the union that a request uses, in little-endian words.
func (q *sendQueue) target(wr *[4]uint64, r *driver.SendRequest) error {
	address, key := r.Remote.Address, uint64(r.Remote.Key)
	switch {
	case q.ahs != nil:
		ah := q.ahs.objects[handleIn(&r.To.Vector)]
		if ah == nil {
			return errClosedAH
		}
		wr[0], wr[1] = uint64(addressOf(ah)), uint64(r.To.QP)|uint64(r.To.QKey)<<32
	case r.Op == driver.OpCompareSwap:
		wr[0], wr[1], wr[2], wr[3] = address, r.Compare, r.Swap, key
	case r.Op == driver.OpFetchAdd:
		wr[0], wr[1], wr[2], wr[3] = address, r.Add, 0, key
	default:
		wr[0], wr[1] = address, key
	}
	return nil
}
