package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// The default sizes of a stream that has not grown. Its two regions take two pages each.
const (
	// queueDepth is the depth of both queues. Soft-RoCE wastes nothing on 2ⁿ-1.
	queueDepth = 31
	// receiveSize is the largest SEND that we take.
	receiveSize = 128
	// inlineSize is what we ask for: about as much as descriptors of 256 bytes hold.
	inlineSize = 192

	// peerMappings is how many buffers the peer can have mapped at once.
	peerMappings = 8

	// The window is where the peer's bytes land.
	baseWindow = 8<<10 - rsocket.TableSize - peerMappings*rsocket.MappingSize
	// The ring is how far Write can run ahead of the peer's acknowledgements.
	baseRing = 4 << 10

	// overflowLimit is how much more is held, unpinned, for a reader who is away.
	overflowLimit = 320 << 10
)

// A step is a size to grow to, once enough bytes have passed in pieces large
// enough to strain the size before.
type step struct{ size, after, piece int }

// A stream takes the largest step that is due and that it can have. The last window
// fits, beside the one that it replaces and the last ring, in half of the usual
// memlock limit.
var (
	windowSteps = []step{{64 << 10, 16 << 10, 512}, {512 << 10, 512 << 10, 4 << 10}, {1 << 20, 1 << 20, 4 << 10}, {2 << 20, 1 << 20, 4 << 10}}
	ringSteps   = []step{{64 << 10, 16 << 10, 512}, {512 << 10, 512 << 10, 4 << 10}, {1 << 20, 2 << 20, 4 << 10}}
)

// A direction shrinks again after an idleTick in which it moved less than busyBytes.
const (
	idleTick  = time.Second
	busyBytes = 64 << 10
)

// When requests are signalled, and writes merged or split.
const (
	// A request is signalled once this many, or a quarter of the ring, have gone without.
	signalEvery = 16

	// Writes of up to smallWrite bytes may wait for more, up to mergeLimit in all.
	smallWrite = 1 << 10
	mergeLimit = 16 << 10

	// directPiece is the most that goes in one request straight from the caller's
	// buffer, so that the peer reads one piece while we copy the next.
	directPiece = 64 << 10
)
