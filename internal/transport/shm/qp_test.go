package shm

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const patience = time.Minute

// cellCount is the depth of a test QP's queues.
const cellCount = 32

// A testPair is a QP on the heap, where the race detector sees both ends. Its
// doorbell is answered at once.
type testPair struct {
	*queuePair
	t         *testing.T
	peer      *testPair
	slot      qpstream.Memory
	doorbells int
	lost      error
}

func (p *testPair) ring() {
	p.doorbells++
	p.peer.queue.alert(p.peer.queuePair)
}

func (p *testPair) lose(cause error) { p.lost = cause }

// connectedTo returns a sender, and a receiver that completes on q.
func connectedTo(t *testing.T, q *queue) (a, b *testPair) {
	segment := make([]byte, segmentSize)
	a, b = &testPair{t: t}, &testPair{t: t}
	capacity := verbs.Capacity{SendDepth: cellCount, RecvDepth: cellCount}
	a.queuePair, b.queuePair = newQueuePair(newQueue(), a, segment, diallingSide, capacity), newQueuePair(q, b, segment, listeningSide, capacity)
	a.peer, b.peer = b, a
	for _, p := range []*testPair{a, b} {
		var err error
		p.slot, err = p.Alloc(maxPayload, verbs.LocalWrite)
		require.NoError(t, err)
		p.out.fit(cellCount)
		p.queue.open(p.queuePair)
		p.offer(cellCount)
	}
	return a, b
}

func connected(t *testing.T) (a, b *testPair) { return connectedTo(t, newQueue()) }

func (p *testPair) offer(receives int) {
	for range receives {
		_, err := p.PostRecv([]verbs.RecvRequest{{ID: 1, Segments: []verbs.Segment{p.slot.Segment(0, maxPayload)}}})
		assert.NoError(p.t, err)
	}
}

func (p *testPair) post(request verbs.SendRequest) {
	_, err := p.PostSend([]verbs.SendRequest{request})
	assert.NoError(p.t, err)
}

func (p *testPair) send(number uint32) {
	p.post(verbs.SendRequest{Op: verbs.OpSendImmediate, Immediate: number, Inline: []byte("payload")})
}

func (p *testPair) completions() []verbs.Completion {
	completions := make([]verbs.Completion, cellCount)
	count, err := p.queue.Poll(completions)
	assert.NoError(p.t, err)
	return completions[:count]
}

func TestLayout(t *testing.T) {
	var m mailbox
	assert.EqualValues(t, cellSize, unsafe.Sizeof(m.cells[0]))
	assert.EqualValues(t, 16, unsafe.Offsetof(m.cells[0].payload))
	assert.EqualValues(t, 128, unsafe.Offsetof(m.taken))
	assert.EqualValues(t, 256, unsafe.Offsetof(m.cells))
	assert.Less(t, int(unsafe.Sizeof(m)), arenaAt)
}

func TestMessagesKeepTheirOrderAcrossTheWrap(t *testing.T) {
	a, b := connected(t)
	const start = cursor(math.MaxUint32 - 2*cellCount + 1)
	a.out.next, a.out.taken, b.in.next = start, start, start
	b.in.release()
	for i := range b.in.cells {
		b.in.cells[i].stamp.Store(b.in.emptyStamp(start))
	}
	for burst := 1; burst <= cellCount; burst++ {
		for i := range burst {
			a.send(uint32(i))
		}
		completions := b.completions()
		require.Len(t, completions, burst)
		for i, c := range completions {
			require.Equal(t, verbs.Completion{ID: 1, Kind: verbs.Received, Length: 7, Immediate: uint32(i), HasImmediate: true}, c)
		}
		b.offer(burst)
	}
	assert.Equal(t, "payload", string(b.slot.Bytes()[:7]))
	assert.Less(t, b.in.next, start)
}

func TestOnlyAnOpenInboxAcknowledges(t *testing.T) {
	a, b := connected(t)
	a.post(verbs.SendRequest{ID: 7, Op: verbs.OpWriteImmediate, Flags: verbs.Signaled})
	require.Equal(t, []verbs.Completion{{ID: 7}}, a.completions())

	require.NoError(t, b.Fail())
	require.Len(t, b.completions(), 1, "what was acknowledged must arrive")
	a.post(verbs.SendRequest{ID: 8, Op: verbs.OpWriteImmediate, Flags: verbs.Signaled})
	require.Empty(t, a.completions())
}

func TestBellRingsOnlyForAnEndThatIsNotPolling(t *testing.T) {
	a, b := connected(t)
	sendTwo := func(wantBells int) {
		t.Helper()
		a.doorbells = 0
		a.send(0)
		a.send(0)
		require.Len(t, b.completions(), 2)
		require.Equal(t, wantBells, a.doorbells)
	}
	sendTwo(1)
	sendTwo(0)

	require.NoError(t, b.queue.Arm())
	sendTwo(1)
	require.Len(t, b.queue.events, 1)

	for range quietLimit + 1 {
		b.completions()
	}
	require.Empty(t, b.queue.watched, "a quiet pair should cost nothing")
	sendTwo(1)
}

func TestBusyPairCannotCrowdOthersOut(t *testing.T) {
	q := newQueue()
	busy, crowded := connectedTo(t, q)
	other, _ := connectedTo(t, q)
	for range cellCount {
		busy.send(0)
	}
	other.send(1)
	require.Len(t, crowded.completions(), cellCount)
	crowded.offer(cellCount)
	for range cellCount {
		busy.send(0)
	}
	require.EqualValues(t, 1, crowded.completions()[0].Immediate)
}

// await sleeps until there is a completion, arming so many times before each sleep.
func (p *testPair) await(ctx context.Context, arms int) (err error) {
	for err == nil && len(p.completions()) == 0 {
		for range arms {
			err = errors.Join(err, p.queue.Arm())
		}
		if len(p.completions()) > 0 {
			break
		}
		err = errors.Join(err, p.queue.Wait(ctx))
	}
	return err
}

func TestNoWakeUpIsLost(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	a, b := connected(t)
	ended := make(chan error)
	a.send(0)
	for _, p := range []*testPair{a, b} {
		go func() {
			var err error
			for round := 0; round < 3000 && err == nil; round++ {
				// Every other time, enough arming to drop the QP as the message comes.
				if err = p.await(ctx, 1+round%2*quietLimit/armCost); err == nil {
					p.offer(1)
					p.send(0)
				}
			}
			ended <- err
		}()
	}
	require.NoError(t, errors.Join(<-ended, <-ended))
}

func TestDamagedCellBreaksThePair(t *testing.T) {
	for name, damage := range map[string]func(*cell){
		"stamp":           func(c *cell) { c.stamp.Add(1) },
		"kind":            func(c *cell) { c.kind = 0 },
		"long SEND":       func(c *cell) { c.length = maxPayload + 1 },
		"negative length": func(c *cell) { c.length = math.MaxUint32 },
		"long write":      func(c *cell) { c.kind, c.length = kindWrite, arenaSize+1 },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := connected(t)
			for range 3 {
				a.send(0)
			}
			damage(&b.in.cells[1])
			require.Len(t, b.completions(), 1)
			require.Equal(t, errScribbled, b.lost)
			require.Empty(t, b.completions())
		})
	}
}

func TestSenderChecksWhatThePeerSays(t *testing.T) {
	for taken, want := range map[uint32]error{0: errOverrun, 1: nil, cellCount + 1: errScribbled} {
		a, b := connected(t)
		b.in.taken.Store(taken)
		for range cellCount + 1 {
			a.send(0)
		}
		assert.Equal(t, want, a.lost, "taken is %d", taken)
	}
	for address, want := range map[uint64]error{arenaSize - 2: nil, arenaSize - 1: errWildWindow, math.MaxUint64: errWildWindow} {
		a, _ := connected(t)
		a.post(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled, Inline: []byte("ab"), Remote: verbs.Remote{Address: address}})
		assert.Equal(t, want, a.lost, "the window is at %d", address)
		assert.Equal(t, want == nil, len(a.completions()) == 1)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	a, _ := connected(t)
	for _, request := range []verbs.SendRequest{
		{Op: verbs.OpRead},
		{Op: verbs.OpSendImmediate, Inline: make([]byte, maxPayload+1)},
		{Op: verbs.OpWrite, Segments: []verbs.Segment{a.slot.Segment(1, maxPayload)}},
		{Op: verbs.OpWrite, Segments: []verbs.Segment{{Length: 1, Key: 99}}},
	} {
		posted, err := a.PostSend([]verbs.SendRequest{{Op: verbs.OpWrite}, request})
		require.Error(t, err)
		require.Equal(t, 1, posted)
	}
	_, err := a.PostRecv([]verbs.RecvRequest{{}})
	require.Equal(t, errQueueFull, err)
}

func TestPostAndPollAllocateNothing(t *testing.T) {
	a, b := connected(t)
	sends := []verbs.SendRequest{{Op: verbs.OpSendImmediate, Flags: verbs.Signaled, Inline: make([]byte, 64)}}
	receives := []verbs.RecvRequest{{Segments: []verbs.Segment{b.slot.Segment(0, 64)}}}
	completions, total := make([]verbs.Completion, 4), 0
	assert.Zero(t, testing.AllocsPerRun(99, func() {
		_, _ = a.PostSend(sends)
		sent, _ := a.queue.Poll(completions)
		received, _ := b.queue.Poll(completions)
		_, _ = b.PostRecv(receives)
		total += sent + received
	}))
	assert.Equal(t, 200, total)
}
