package stream

import "time"

// The sizes of one stream.
const (
	// queueDepth is the depth of both queues. Soft-RoCE wastes nothing on 2ⁿ-1.
	queueDepth = 63
	// credits leaves the rest of the receive queue for control messages, of
	// which six can be on their way.
	credits = 48
	// slotSize is the largest SEND that we take, and the inline size that we ask for.
	slotSize = 256

	// The window is where the peer's bytes land.
	firstWindow, grownWindow = 64 << 10, 1 << 20
	// The ring is how far Write can run ahead of the peer's acknowledgements.
	firstRing, grownRing = 64 << 10, 512 << 10
	// Each grows after growAfter bytes have passed in steps of streamingSize or more.
	growAfter, streamingSize = 512 << 10, 4 << 10

	// backlogLimit is how much more is held, unpinned, for a reader who is away.
	backlogLimit = 256 << 10
)

// When requests are signalled, and small writes merged.
const (
	// A request is signalled once this many, or this many bytes, have gone without.
	signalEvery      = 16
	signalEveryBytes = firstRing / 4

	// Writes of up to smallWrite bytes may wait for more, up to mergeLimit in all.
	smallWrite = 1 << 10
	mergeLimit = 16 << 10
)

// How long the end of a stream takes.
const (
	// closeWait is how long Close waits for the peer to confirm written bytes.
	closeWait = 250 * time.Millisecond
	// lingerLimit is how long a closed stream then goes on without progress.
	lingerLimit = time.Minute
	// hangUpWait is how long the queue pair stays up for the sake of a last
	// message, which is acknowledged only while both pairs are up. It covers two
	// retransmissions at the slowest usual timeout.
	hangUpWait = 5 * time.Second
)
