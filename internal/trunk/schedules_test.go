package trunk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// seeds is how many a seeded test tries.
func seeds(usually uint64) uint64 {
	if os.Getenv("RCONN_FULL") == "1" {
		return 50 * usually
	}
	return usually
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

// moment is often no time at all.
func moment(random *rand.Rand) time.Duration {
	return time.Duration(random.Int64N(int64(pick(random, 1, 1, 100*time.Microsecond, 5*time.Millisecond))))
}

// A schedule mixes streams that end in every way. Each dial that succeeds is accepted once.
type schedule struct {
	*rig
	failing bool // a carrier fails on the way
	// accepted has a channel for each source port. The rig's lock guards it.
	accepted map[uint16]chan *Stream
}

func TestSeededSchedules(t *testing.T) {
	for seed := range seeds(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		l := link{
			capacity: pick(random, 16<<10, 20_011, 256<<10), maxStreams: pick(random, 3, 16, 0), shared: seed%3 == 0,
			delay: pick(random, 0, time.Microsecond, 50*time.Microsecond), piece: pick(random, 0, 3000, 50_000), seed: seed,
			dearFlush: seed%2 == 1, crowding: seed%4 == 1,
		}
		if l.shared && l.capacity == 256<<10 {
			l.burst = l.capacity / 4
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			over(t, l, func(r *rig) {
				(&schedule{rig: r, failing: seed%5 == 4, accepted: map[uint16]chan *Stream{}}).run(random)
			})
		})
	}
}

func (s *schedule) run(random *rand.Rand) {
	s.options.Window = pick(random, 0, 0, 200_000)
	var accepting, streams sync.WaitGroup
	accepting.Go(func() {
		for server, err := s.adopt(s.listener.Accept()); err == nil; server, err = s.adopt(s.listener.Accept()) {
			s.arrivals(server.RemoteAddr().Port()) <- server
		}
	})
	for i := range 32 {
		own := fork(random)
		streams.Go(func() { s.runStream(own) })
		if time.Sleep(moment(random) / 8); s.failing && i == 24 {
			s.mu.Lock()
			for _, c := range s.carriers {
				c.fail()
			}
			s.mu.Unlock()
		}
	}
	streams.Wait()
	s.backlog()
	s.listener.Close()
	accepting.Wait()
	for port, left := range s.accepted {
		assert.Empty(s, left, "port %d was accepted, but no dial has it", port)
	}
}

func (s *schedule) arrivals(port uint16) chan *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepted[port] == nil {
		s.accepted[port] = make(chan *Stream, 1)
	}
	return s.accepted[port]
}

func (s *schedule) runStream(random *rand.Rand) {
	ctx, cancel := context.WithTimeout(s.Context(), pick(random, time.Hour, time.Hour, time.Hour, moment(random)/16))
	defer cancel()
	request, claimAfter, verdict := s.request(), moment(random)/8, pick(random, nil, nil, nil, nil, nil, context.Canceled)
	request.Dedicated = random.IntN(8) == 0
	request.Attempt = claim(func() error {
		time.Sleep(claimAfter)
		return verdict
	})
	client, err := s.try(ctx, random.IntN(2), request)
	if err != nil {
		assert.True(s, ctx.Err() != nil || errors.Is(err, verdict) || s.failing, err)
		return
	}
	select {
	case server := <-s.arrivals(client.LocalAddr().Port()):
		if random.IntN(2) == 0 {
			client, server = server, client
		}
		s.converse(random, client, server)
	case <-time.After(time.Minute):
		assert.True(s, s.failing, "a dial was not accepted")
	}
}

func (s *schedule) converse(random *rand.Rand, a, b *Stream) {
	there, back := newFlow(random), newFlow(random)
	var running sync.WaitGroup
	whole := !s.failing
	switch random.IntN(4) {
	case 0: // a writes and closes
		back.data = nil
		running.Go(func() { there.write(a, a.Close) })
		running.Go(func() { there.read(b) })
	case 1: // a leaves at any moment
		whole = false
		after, leave := moment(random), pick(random, a.Reset, func() { _ = a.Close() })
		running.Go(func() {
			time.Sleep(after)
			leave()
		})
		fallthrough
	default:
		running.Go(func() { there.write(a, a.CloseWrite) })
		running.Go(func() { back.write(b, b.CloseWrite) })
		running.Go(func() { there.read(b) })
		running.Go(func() { back.read(a) })
	}
	running.Wait()
	for from, f := range map[*Stream]*flow{a: there, b: back} {
		assert.False(s, f.garbled)
		assert.LessOrEqual(s, f.received, f.written)
		if errors.Is(f.end, io.EOF) {
			assert.Equal(s, f.written, f.received, "an EOF came before the end")
		}
		if drained := from.Drain(s.Context()); whole {
			assert.Equal(s, len(f.data), f.received, f.end)
			assert.NoError(s, drained)
		}
		_ = from.Close()
	}
}

// A flow is one direction of a stream. Each has other bytes, and the reader compares them all.
type flow struct {
	data              []byte
	writer, reader    *rand.Rand
	written, received int
	garbled           bool
	end               error
}

func newFlow(random *rand.Rand) *flow {
	size := random.IntN(pick(random, 10, 5000, 100_000, 600_000))
	return &flow{data: noise[random.IntN(1<<20):][:size], writer: fork(random), reader: fork(random)}
}

func pieceSize(random *rand.Rand) int {
	return 1 + random.IntN(pick(random, 100, 2*SmallWrite, 40_000, 200_000))
}

func (f *flow) write(s *Stream, end func() error) {
	for f.written < len(f.data) {
		_ = s.SetWriteDeadline(pick(f.writer, time.Time{}, time.Now().Add(moment(f.writer))))
		n, err := s.Write(f.data[f.written:min(len(f.data), f.written+pieceSize(f.writer))])
		if f.written += n; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	_ = end() // the reader judges
}

func (f *flow) read(s *Stream) {
	for buffer := make([]byte, 200_000); f.end == nil || errors.Is(f.end, os.ErrDeadlineExceeded); {
		time.Sleep(moment(f.reader))
		_ = s.SetReadDeadline(pick(f.reader, time.Time{}, time.Now().Add(moment(f.reader))))
		var n int
		n, f.end = s.Read(buffer[:pieceSize(f.reader)])
		f.garbled = f.garbled || !bytes.HasPrefix(f.data[min(f.received, len(f.data)):], buffer[:n])
		f.received += n
	}
}
