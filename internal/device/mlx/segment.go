package mlx

import (
	"fmt"
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// Unit is the size of each segment in this file. A WQE's size is counted in it.
const Unit = 16

// A RemoteSegment is the target of a write, a read or an atomic.
type RemoteSegment struct {
	_       structs.HostLayout
	Address BE64 `c:"raddr"`
	Key     BE32 `c:"rkey"`
	_       uint32
}

// Set fills the segment.
func (s *RemoteSegment) Set(remote driver.Remote) {
	*s = RemoteSegment{Address: Big64(remote.Address), Key: Big32(uint32(remote.Key))}
}

// An AtomicSegment has the operands of an atomic.
type AtomicSegment struct {
	_       structs.HostLayout
	SwapAdd BE64
	Compare BE64
}

// Set fills the segment from a compare-swap or a fetch-add.
func (s *AtomicSegment) Set(request *driver.SendRequest) {
	if request.Op == driver.OpFetchAdd {
		*s = AtomicSegment{SwapAdd: Big64(request.Add)}
	} else {
		*s = AtomicSegment{SwapAdd: Big64(request.Swap), Compare: Big64(request.Compare)}
	}
}

// A DataSegment is a range of registered memory. The adapter takes a ByteCount
// of 0 for 2 GiB, and one with InlineBit for the header of inline bytes.
type DataSegment struct {
	_         structs.HostLayout
	ByteCount BE32
	Key       BE32 `c:"lkey"`
	Address   BE64 `c:"addr"`
}

// Set fills the segment from one that is not empty.
func (s *DataSegment) Set(segment driver.Segment) {
	*s = DataSegment{ByteCount: Big32(segment.Length), Key: Big32(uint32(segment.Key)), Address: Big64(segment.Address)}
}

const (
	// InlineBit marks the count that comes before inline bytes.
	InlineBit = 1 << 31
	// InlineHeaderSize is the size of that count.
	InlineHeaderSize = 4
	// EndKey in a data segment ends a receive's list.
	EndKey = 0x100
)

// ErrSegmentSize refuses segments that are not Countable.
var ErrSegmentSize = fmt.Errorf("%w: a segment must be smaller than 2 GiB", driver.ErrInvalid)

// Countable says that no length would be mistaken for an inline header.
func Countable(segments []driver.Segment) bool {
	for i := range segments {
		if segments[i].Length >= InlineBit {
			return false
		}
	}
	return true
}

// A linkSegment names the slot of an SRQ that the adapter takes after this one.
type linkSegment struct {
	_    structs.HostLayout
	_    uint16
	Next BE16 `c:"next_wqe_index"`
	_    [3]uint32
}
