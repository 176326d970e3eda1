package shm

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// newRing starts just short of the counts' overflow.
func newRing() (*producer, *consumer) {
	const start = math.MaxUint32 - 100
	ring, w := make([]byte, minRing.bytes()), new(words)
	w.head.Store(start)
	w.tail.Store(start)
	return &producer{ring: ring, head: &w.head, tail: &w.tail, written: start, taken: start},
		&consumer{ring: ring, head: &w.head, tail: &w.tail, written: start, taken: start, published: start}
}

func TestRingKeepsEveryByte(t *testing.T) {
	p, c := newRing()
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var sent, got []byte
	for len(got) < 50*len(p.ring) {
		_, err := p.refresh()
		require.NoError(t, err)
		piece := make([]byte, random.IntN(p.room()+1))
		_, _ = source.Read(piece)
		p.put(piece)
		p.publish()
		sent = append(sent, piece...)

		require.NoError(t, c.refresh())
		piece = c.peek()
		piece = piece[:random.IntN(len(piece)+1)]
		got = append(got, piece...)
		c.consume(len(piece))
	}
	require.True(t, bytes.HasPrefix(sent, got))
}

func TestImpossibleCountsAreNotTaken(t *testing.T) {
	for _, shift := range []int{-1, minRing.bytes() + 1} {
		p, c := newRing()
		p.head.Add(uint32(shift))
		require.ErrorIs(t, c.refresh(), errDamaged)
		require.Zero(t, c.buffered())
	}
	for _, shift := range []int{-1, 11} {
		p, _ := newRing()
		p.put(make([]byte, 10))
		p.tail.Add(uint32(shift))
		_, err := p.refresh()
		require.ErrorIs(t, err, errDamaged)
		require.Equal(t, len(p.ring)-10, p.room())
	}
}
