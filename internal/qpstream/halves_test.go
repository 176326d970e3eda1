package qpstream

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// These test each half alone, with no socket, poller or peer. Fixed sizes need no registrar.

type recorder struct {
	sends    []verbs.SendRequest
	receives []verbs.Segment
	err      error
}

func (r *recorder) PostSend(requests []verbs.SendRequest) (int, error) {
	for _, request := range requests {
		request.Inline, request.Segments = slices.Clone(request.Inline), slices.Clone(request.Segments)
		r.sends = append(r.sends, request)
	}
	return len(requests), r.err
}

func (r *recorder) PostRecv(requests []verbs.RecvRequest) (int, error) {
	for _, request := range requests {
		r.receives = append(r.receives, request.Segments...)
	}
	return len(requests), nil
}

func fixedMemory() *baseMemory {
	l := Sizes{SendBuffer: minBuffer, ReceiveBuffer: minBuffer}.layout()
	return &baseMemory{
		layout: l, shared: region{bytes: make([]byte, l.sharedSize())}, private: region{bytes: make([]byte, l.privateSize()), key: 1},
		scratch: make([]byte, rsocket.TableSize),
	}
}

func loneSendHalf(peerWindow uint32) (*sendHalf, *recorder) {
	h, qp := new(sendHalf), new(recorder)
	h.init(fixedMemory(), newSendQueue(qp, 0, queueDepth), nil)
	peer := rsocket.Hello{Credits: 100, First: rsocket.Buffer{Length: peerWindow}, Extension: rsocket.Extension{Version: 1}}
	h.meet(peer, inlineSize, receiveSize, plainDialect{})
	return h, qp
}

func (h *sendHalf) postStaged() {
	for h.queueStaged() {
		continue
	}
	h.queue.flush()
}

func TestSendHalfReusesTheRingOnlyAsItIsConfirmed(t *testing.T) {
	h, qp := loneSendHalf(1 << 20)
	data := noise(2 * minBuffer)
	require.Equal(t, minBuffer/2, h.write(data, true, false))
	require.Equal(t, minBuffer/2, h.write(data[minBuffer/2:], true, false))
	h.postStaged()
	require.Len(t, qp.sends, 2)
	assert.EqualValues(t, 1, h.queue.doorbells)
	require.Zero(t, h.write(data[minBuffer:], true, false), "posted is not confirmed")

	require.True(t, h.queue.complete(ordinal(qp.sends[0].ID)))
	require.Equal(t, minBuffer/2, h.write(data[minBuffer:], true, false))
	assert.Equal(t, slices.Concat(data[minBuffer:][:minBuffer/2], data[minBuffer/2:minBuffer]), h.ring.bytes)
}

func TestSendHalfStopsAtTheEndOfThePeersWindow(t *testing.T) {
	h, qp := loneSendHalf(1000)
	require.Equal(t, 1500, h.write(noise(1500), true, false))
	h.postStaged()
	require.Len(t, qp.sends, 1)
	assert.EqualValues(t, 1000, qp.sends[0].Segments[0].Length)
	assert.Equal(t, 500, h.staged())
}

func TestSendHalfPostsNothingAfterAFailedPost(t *testing.T) {
	h, qp := loneSendHalf(1000)
	qp.err = errors.New("the device is gone")
	h.write([]byte("x"), false, false)
	require.ErrorIs(t, h.queue.err, qp.err)
	h.write([]byte("y"), false, false)
	assert.Len(t, qp.sends, 1)
}

func TestReceiveHalfOverflowsInOrderAndKeepsItsBytesOnRelease(t *testing.T) {
	h, memory := new(receiveHalf), fixedMemory()
	h.init(memory, receiveQueue{}, nil)
	h.credits.Meet(rsocket.Hello{Table: rsocket.Buffer{Length: rsocket.TableEntries}})
	data := noise(3 * minBuffer)
	for half := range slices.Chunk(data, minBuffer/2) {
		if h.keepWindowOpen(); h.credits.UpdateDue() {
			h.update()
		}
		require.NoError(t, h.arrive(message{rsocket.Data(len(half)), len(half), half}))
	}
	require.Equal(t, 2*minBuffer, h.overflow.Len(), "only what the window cannot hold")

	h.release()
	clear(memory.shared.Bytes())
	got := make([]byte, len(data)+1)
	assert.True(t, bytes.Equal(data, got[:h.read(got)]))
}

func TestReceivesArePostedAgainInTheirOrder(t *testing.T) {
	qp := new(recorder)
	q := newReceiveQueue(qp, 0, fixedMemory())
	require.NoError(t, q.repost())
	first := slices.Clone(qp.receives)
	require.Len(t, first, queueDepth)
	for range 3 { // past the end of the buffers
		for range 20 {
			q.next()
		}
		require.NoError(t, q.repost())
	}
	assert.Equal(t, slices.Repeat(first, 3)[:queueDepth+60], qp.receives)
}
