package shm

import (
	"structs"
	"sync/atomic"
	"unsafe"
)

// The layout of a segment, which handshakeVersion stands for. A segment starts
// as zeros, and only the pages that are used take memory.
const (
	segmentSize = 2 * inboxSize // the dialler's inbox, then the listener's
	inboxSize   = 4 << 20
	// arenaAt is a multiple of every page size.
	arenaAt   = 64 << 10
	arenaSize = inboxSize - arenaAt

	// maxCells is the deepest receive queue. An inbox uses as many as its own needs.
	maxCells = 256
	// cellSize is two cache lines, which processors fetch together.
	cellSize   = 128
	maxPayload = cellSize - 16
)

// A mailbox starts an inbox. Its owner takes what the other end puts in.
type mailbox struct {
	_ structs.HostLayout

	// attentive is zero if the owner must be woken for the next message. The
	// sender that sets it rings the doorbell.
	attentive atomic.Uint32
	// closed is set when the owner no longer promises to take messages.
	closed atomic.Uint32
	_      [cellSize - 8]byte

	// taken counts the messages that have left their cells. It has cache lines
	// of its own, because it changes often and is seldom read.
	taken atomic.Uint32
	_     [cellSize - 4]byte

	cells [maxCells]cell
}

// A cell holds one message.
type cell struct {
	_ structs.HostLayout
	// stamp is written last, and says for which lap of the ring the cell is full.
	stamp atomic.Uint32
	header
	payload [maxPayload]byte
}

// A header is what a completion says of a message.
type header struct {
	_         structs.HostLayout
	kind      messageKind
	immediate uint32
	length    uint32
}

type messageKind uint32

const (
	// kindSend is a SEND, whose bytes are the cell's payload.
	kindSend messageKind = 1
	// kindWrite follows bytes that were written to the arena.
	kindWrite messageKind = 2
)

// An inbox is one end's half of a segment.
type inbox struct {
	*mailbox
	arena []byte
	// lap is how many cells are in use, a power of two.
	lap cursor
}

// side says which inbox is ours.
type side int

const (
	diallingSide side = iota
	listeningSide
)

func (s side) other() side { return 1 - s }

func inboxOf(segment []byte, owner side) inbox {
	half := segment[int(owner)*inboxSize:][:inboxSize]
	return inbox{mailbox: (*mailbox)(unsafe.Pointer(&half[0])), arena: half[arenaAt:]}
}
