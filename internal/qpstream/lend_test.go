package qpstream

import (
	"io"
	"math"
	"net"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (e *end) reserve(size int) *Loan {
	var loan Loan
	require.NoError(e.t, e.Reserve(&loan, make([]byte, size), true))
	return &loan
}

func (e *end) peek(borrower Borrower) *Loan {
	var loan Loan
	require.NoError(e.t, e.Peek(&loan, make([]byte, 32<<10), borrower))
	return &loan
}

// connectLending returns ends that have streamed in place from a to b.
func (n *network) connectLending() (a, b *end) {
	a, b = n.connect()
	for range 16 {
		_, err := a.Commit(a.reserve(8<<10), 8<<10)
		require.NoError(n.t, err)
		for left := 8 << 10; left > 0; {
			loan := b.peek(Copier)
			require.NoError(n.t, b.Discard(loan, len(loan.Bytes)))
			left -= len(loan.Bytes)
		}
		awaitPins()
	}
	return a, b
}

func (e *end) commit(loan *Loan, text string) {
	n, err := e.Commit(loan, copy(loan.Bytes, text))
	require.NoError(e.t, err)
	require.Len(e.t, text, n)
}

func TestStreamingConnectionLendsItsRegisteredMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectLending()
		out := a.reserve(5)
		require.True(t, a.inRegion(out.Bytes))
		a.commit(out, "hello")
		in := b.peek(Application)
		require.True(t, b.inRegion(in.Bytes))
		assert.Equal(t, "hello", string(in.Bytes))
		require.NoError(t, b.Discard(in, 2))
		require.NoError(t, a.Close())
		b.requireRest([]byte("llo"), nil)
	})
}

func TestLoanHoldsUpNeitherWritersNorShrinking(t *testing.T) {
	for _, interrupt := range []func(a *end){
		func(*end) {},
		func(a *end) {
			time.Sleep(3 * idleTick)
			require.LessOrEqual(a.t, a.pinned(), idleMemory)
		},
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connectLending()
			loan := a.reserve(6)
			copy(loan.Bytes, "second")
			interrupt(a)
			a.write([]byte("first "))
			_, err := a.Commit(loan, 6)
			require.NoError(t, err)
			require.NoError(t, a.Close())
			b.requireRest([]byte("first second"), nil)
		})
	}
}

func TestLentBytesStayAsTheyAre(t *testing.T) {
	for _, interrupt := range []func(b *end){
		func(*end) {},
		func(*end) { time.Sleep(3 * idleTick) },
		func(b *end) { require.NoError(b.t, b.CloseRead()) },
		func(b *end) { require.NoError(b.t, b.Close()) },
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connectLending()
			a.write(noise(1000))
			settle()
			loan := b.peek(Copier)
			require.True(t, b.inRegion(loan.Bytes))
			want := slices.Clone(loan.Bytes)
			interrupt(b)
			require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
			_, _ = a.Write(make([]byte, 4<<20))
			assert.Equal(t, want, loan.Bytes)
			require.NoError(t, b.Discard(loan, len(want)))
		})
	}
}

func TestMisusedLoanIsAnErrorAndLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectLending()
		for _, count := range []int{-1, 6} {
			_, err := a.Commit(a.reserve(5), count)
			require.ErrorContains(t, err, "outside the 5 bytes")
			a.write([]byte("x"))
			require.ErrorContains(t, b.Discard(b.peek(Application), count), "outside the")
		}
		loan := b.peek(Application)
		_, err := b.Read(make([]byte, 1))
		require.ErrorIs(t, err, errBorrowed)
		require.NoError(t, b.Discard(loan, 0))

		late := a.reserve(5)
		require.NoError(t, a.Close())
		linger()
		_, err = a.Commit(late, copy(late.Bytes, "late"))
		require.ErrorIs(t, err, net.ErrClosed)
		b.requireRest([]byte("xx"), nil)
	})
}

func TestReadWaitsItsTurnBehindACopy(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		a.write([]byte("ab"))
		loan, rest := b.peek(Copier), make(chan []byte, 1)
		go func() {
			got, _ := io.ReadAll(io.LimitReader(b, 1))
			rest <- got
		}()
		synctest.Wait()
		require.Empty(t, rest)
		require.NoError(t, b.Discard(loan, 1))
		assert.Equal(t, "b", string(<-rest))
	})
}

func TestGatheredBuffersLeaveTogether(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		written, err := a.WriteBuffers([][]byte{[]byte("one "), nil, []byte("message"), {}})
		require.NoError(t, err)
		assert.EqualValues(t, 11, written)
		posted := a.dataPosted()
		require.Len(t, posted, 1)
		assert.Equal(t, "one message", string(posted[0].Inline))
	})
}

func TestGatheredBodyDoesNotWaitBehindItsHeader(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.inline[0] = math.MaxInt32 // as in shared memory
		a, b := n.connect()
		header, body := noise(10), noise(baseRing+1000)
		assert.Zero(t, elapsed(func() {
			_, err := a.WriteBuffers([][]byte{header, body})
			require.NoError(t, err)
		}))
		require.NoError(t, a.Close())
		b.requireRest(slices.Concat(header, body), nil)
	})
}

// What a copy has passed on can be answered, and the connection closed, before
// the copy runs again.
func TestLentBytesDoNotMakeCloseAReset(t *testing.T) {
	for _, c := range []struct {
		later  string
		ending error
	}{{"", nil}, {"never seen", syscall.ECONNRESET}} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connect()
			a.write([]byte("request"))
			loan := b.peek(Copier)
			a.write([]byte(c.later))
			b.write([]byte("answer"))
			require.NoError(t, b.Close())
			require.NoError(t, b.Discard(loan, len(loan.Bytes)))
			a.requireRest([]byte("answer"), c.ending)
		})
	}
}

// A reader of datagrams drops what does not fit its buffer.
func TestLoanAtTheEndOfTheRingIsNotShort(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectLending()
		standIn := make([]byte, 32<<10)
		for range 100 {
			var loan Loan
			require.NoError(t, a.Reserve(&loan, standIn, false))
			require.GreaterOrEqual(t, len(loan.Bytes), len(standIn))
			_, err := a.Commit(&loan, 1400)
			require.NoError(t, err)
			_, err = io.CopyN(io.Discard, b, 1400)
			require.NoError(t, err)
		}
	})
}

func TestWindowThatCannotBeLentStillGrows(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		b.lendsNothing = true
		const size = 4 << 20
		go a.write(noise(size))
		for left := size; left > 0; {
			loan := b.peek(Copier)
			require.NoError(t, b.Discard(loan, len(loan.Bytes)))
			left -= len(loan.Bytes)
			awaitPins()
		}
		assert.Greater(t, b.pinned(), 1<<20)
	})
}
