package trunk

import "time"

// These are part of the protocol.
const (
	maxBody = 64 << 10
	maxNote = 64

	// initialWindow is twice the 64 KiB that both ends can write before either reads,
	// since up to a quarter of it is not granted again yet, and TLS adds its share.
	initialWindow = 128 << 10
	maxWindow     = 4 << 20
	// overdraft has room for the rest of one of TLS's records, and its closing alert.
	overdraft = 17 << 10

	// MaxStreams is how many a trunk can have at once.
	MaxStreams = 1 << 15
	// maxUnconfirmed is how many streams of a trunk can be between ready and confirm.
	maxUnconfirmed = 256
	// A listener ends a trunk at maxFruitless. A dialler stops so much sooner that the
	// opens which it has on their way cannot get there.
	maxFruitless, fruitlessToRetire = 1 << 16, 1 << 14
)

// The limits of a listener.
const (
	// maxBacklog is how many streams can wait for Accept, as with Linux's somaxconn.
	maxBacklog = 4096
	// maxQueued is how many more can wait for room there.
	maxQueued = 1 << 16
	maxTrunks = 4096
)

const (
	// IdleLimit is how long a dialler keeps a trunk that has no streams. A listener allows
	// twice that.
	IdleLimit = time.Minute

	// answerGrace is how long an open goes unanswered before the listener counts as silent.
	answerGrace = 250 * time.Millisecond

	// windowBudget is what the process's windows together may grow by.
	windowBudget = 256 << 20
	// roomyWindow is what a window that fills grows to at once, while three quarters of the
	// budget are free. Programs count on more buffering than the protocol promises.
	roomyWindow = 512 << 10
	// A window doubles if it is read within fastWindow, and halves if that takes slowWindow.
	fastWindow, slowWindow = 50 * time.Millisecond, time.Second

	// SmallWrite is the most that goes ahead of those that wait for their turn.
	SmallWrite = 1 << 10
	// maxHeadroom is what larger ones leave free for it, and for control frames, or else an
	// eighth of the carrier. It is also the least that is worth a frame of theirs.
	maxHeadroom = 4 << 10
	// readerGrace is how many offers of its bytes wait for a reader who is streaming.
	readerGrace = 16
	// Large writes keep to politeFlight bytes in flight, if another stream has made a small one
	// within the last politeSpan.
	politeFlight, politeSpan = 96 << 10, 2 << 20
	// turn is what a stream sends while others wait.
	turn = 16 << 10
)
