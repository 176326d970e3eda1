package shm

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"structs"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

// A ringSize is the exponent of a power of two.
type ringSize uint8

const (
	minRing, maxRing ringSize = 15, 22
	// A shared ring is large enough for the copies in and out to overlap, and small
	// enough to stay in the cache.
	sharedRing, dedicatedRing ringSize = 19, 17
)

func (r ringSize) bytes() int       { return 1 << r }
func (r ringSize) segmentSize() int { return wordsSize + 2*r.bytes() }

// ringFor takes the larger of the buffers that the user has chosen, if any.
func ringFor(sizes qpstream.Sizes, dedicated bool) ringSize {
	switch chosen := max(sizes.SendBuffer, sizes.ReceiveBuffer); {
	case chosen > 0:
		return min(max(ringSize(bits.Len(uint(chosen-1))), minRing), maxRing)
	case dedicated:
		return dedicatedRing
	}
	return sharedRing
}

// checkLimits returns a *qpstream.LimitError for sizes that a segment cannot hold.
func checkLimits(sizes qpstream.Sizes) error {
	if limit := maxRing.bytes(); sizes.ReceiveBuffer > limit {
		return &qpstream.LimitError{Option: "ReceiveBuffer", Value: sizes.ReceiveBuffer, Limit: limit, Of: transportName}
	}
	return nil
}

// The layout of a segment, which handshakeVersion stands for. It starts as zeros.
const (
	wordsSize = 4096 // the dialler's words, then the listener's; the rings follow likewise
	// apart is two cache lines, which processors fetch together.
	apart = 128
)

// words are about one end, their owner, and the ring that it reads.
type words struct {
	_ structs.HostLayout
	// head counts the bytes that the peer has put in, and tail those that the owner has taken.
	head atomic.Uint32
	_    [apart - 4]byte
	tail atomic.Uint32
	_    [apart - 4]byte
	// attention says how the owner is to be told of news. The peer that tells it sets attentive.
	attention atomic.Uint32
	_         [apart - 4]byte
	// starved is not zero while room in the peer's ring is news to the owner.
	starved atomic.Uint32
	// subscribed is not zero while the owner takes news in as it comes, though no caller waits.
	subscribed atomic.Uint32
}

// The values of attention.
const (
	asleep    = iota // ring the doorbell
	attentive        // it will look by itself
	napping          // wake the word, as a futex
)

// side says which words and ring are ours.
type side int

const (
	diallingSide side = iota
	listeningSide
)

func (s side) other() side { return 1 - s }

// A segment is a mapped one.
type segment struct {
	bytes []byte
	ring  ringSize
}

func (s segment) wordsOf(owner side) *words {
	return (*words)(unsafe.Pointer(&s.bytes[int(owner)*wordsSize/2]))
}

func (s segment) ringOf(owner side) []byte {
	return s.bytes[wordsSize+int(owner)*s.ring.bytes():][:s.ring.bytes()]
}

// mapped counts the process's segments, in bytes. The Go runtime crashes if it is left no
// address space, or no mappings: the smallest segments come to a quarter of Linux's 65,530.
var mapped struct {
	sync.Mutex
	bytes uint64
}

const maxMapped = 1 << 30

// openSegment maps a file, unless the process has enough of them.
func openSegment(file *os.File, ring ringSize) (segment, error) {
	size, limit := uint64(ring.segmentSize()), min(maxMapped, addressSpaceLimit()/16)
	mapped.Lock()
	fits := mapped.bytes+size <= limit
	if fits {
		mapped.bytes += size
	}
	mapped.Unlock()
	if !fits {
		return segment{}, fmt.Errorf("%w: the process has its %d MiB of shared segments", syscall.ENOMEM, limit>>20)
	}
	s := segment{ring: ring}
	var err error
	if s.bytes, err = mapFile(file, ring.segmentSize()); err != nil {
		return segment{}, errors.Join(err, s.close())
	}
	return s, nil
}

func (s segment) close() (err error) {
	if s.bytes != nil {
		err = unmap(s.bytes)
	}
	mapped.Lock()
	defer mapped.Unlock()
	mapped.bytes -= uint64(s.ring.segmentSize())
	return err
}
