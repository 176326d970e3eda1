package trunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

const testMappings, page = 2, 4096

// A testPlacer writes the peer's memory at once. As on a device, a write to a region that
// is closed ends the carrier.
type testPlacer struct {
	carrier *testCarrier
	placed  int // under the carrier's lock

	mu      sync.Mutex // comes last
	regions map[uint32][]byte
	lastKey uint32
	// generation is 0 while there is no device.
	generation Generation
	// These, if set, run at the start and the end of Register.
	registering, registered func()
}

func newTestPlacer(c *testCarrier) *testPlacer {
	return &testPlacer{carrier: c, generation: 1, regions: map[uint32][]byte{}}
}

type testRegion struct {
	placer *testPlacer
	key    Key
}

func (r testRegion) Key() Key { return r.key }

func (r testRegion) Pinned() bool {
	r.placer.mu.Lock()
	defer r.placer.mu.Unlock()
	return r.placer.regions[r.key.Key] != nil
}

func (r testRegion) Deregister() {
	r.placer.mu.Lock()
	defer r.placer.mu.Unlock()
	delete(r.placer.regions, r.key.Key)
}

func (*testPlacer) Alloc(size int) []byte { return make([]byte, size) }

func (p *testPlacer) Register(bytes []byte) (Region, error) {
	if p.registering != nil {
		p.registering()
	}
	if p.registered != nil {
		defer p.registered()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.generation == 0 {
		return nil, ErrNoKey
	}
	p.lastKey++
	p.regions[p.lastKey] = bytes
	return testRegion{p, Key{rsocket.Buffer{Address: page, Key: p.lastKey}, p.generation}}, nil
}

func (*testPlacer) AwaitDeregistered() {}

func (p *testPlacer) Registered() (total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, region := range p.regions {
		total += len(region)
	}
	return total
}

func (p *testPlacer) Place(header, body []byte, at Key) bool {
	peer := p.carrier.peer.placer
	peer.mu.Lock()
	defer peer.mu.Unlock()
	if at.Generation == 0 || at.Generation != peer.generation {
		p.carrier.Send(header, body)
		return true
	}
	p.placed += len(header) + len(body)
	if region, open := peer.regions[at.Key]; open {
		copy(region[at.Address-page:], body)
	} else {
		p.carrier.fail()
	}
	return true
}

// move gives a stream's end another device, or with 0 none.
func move(s *Stream, to Generation) {
	p := placerOf(s)
	p.mu.Lock()
	p.generation = to
	clear(p.regions)
	p.mu.Unlock()
	if s.Lock(); to != 0 {
		handler{s.trunk}.Moved()
	}
	s.Unlock()
	synctest.Wait()
}

func placedBy(s *Stream) int {
	s.Lock()
	defer s.Unlock()
	return placerOf(s).placed
}

func placerOf(s *Stream) *testPlacer { return s.Carrier().(*testCarrier).placer }

func mapBody(offset int64, address uint64, length uint32) []byte {
	body := make([]byte, mapSize)
	rsocket.Mapping{Offset: offset, Buffer: rsocket.Buffer{Address: address, Length: length}}.Encode(body, binary.LittleEndian)
	return body
}

// mapAt returns when the peer knows of the page, if it is running.
func (r *rig) mapAt(s *Stream, offset int64) rsocket.MappedBuffer {
	r.Helper()
	m, err := s.Map(offset, page)
	require.NoError(r, err)
	synctest.Wait()
	return m
}

// inBackground returns when the call has ended, or is waiting.
func (*rig) inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func writeAt(s *Stream, p []byte, offset int64) error {
	_, err := s.WriteAt(p, offset)
	return err
}

func TestMappingIsKnownBeforeLaterBytes(t *testing.T) {
	over(t, link{placing: true, capacity: 16 << 10, piece: 5}, func(r *rig) {
		client, server := r.pair()
		const offset, size = 1 << 40, 3*maxBody + 1
		m, err := server.Map(offset, size)
		require.NoError(r, err)
		r.requireCarries(server, client, 1)
		require.NoError(r, writeAt(client, noise[:size-1], offset+1))
		r.requireCarries(client, server, 1)
		require.True(r, bytes.Equal(noise[:size-1], m.Bytes()[1:]))
		require.NoError(r, client.Drain(r.Context()))

		for _, outside := range []int64{offset - 1, offset + size - 1} {
			require.ErrorIs(r, writeAt(client, noise[:2], outside), rsocket.ErrNotMapped)
		}
		other, _ := r.pair()
		require.ErrorIs(r, writeAt(other, noise[:1], offset), rsocket.ErrNotMapped, "each stream has its own")
	})
}

func TestBytesDoNotOvertakeAMapThatFindsNoRoom(t *testing.T) {
	over(t, link{placing: true, capacity: 16 << 10}, func(r *rig) {
		p := r.rawDialler()
		p.open(1)
		server := r.accept()
		p.frames(r.T)
		p.stop(true)
		for p.peer.free() >= HeaderSize+mapSize {
			r.write(server, noise[:1])
		}
		r.mapAt(server, 0)
		done := r.inBackground(func() error { _, err := server.Write(noise[:2]); return err })
		p.stop(false)
		require.NoError(r, <-done)
		frames := p.frames(r.T)
		require.Equal(r, []frame{{frameMap, 0, 1}, {frameData, 2, 1}}, frames[len(frames)-2:])
	})
}

func TestMapSaysWhyItCannot(t *testing.T) {
	over(t, link{}, func(r *rig) {
		_, err := r.dial(0).Map(0, page)
		require.ErrorIs(r, err, errors.ErrUnsupported)
	})
	over(t, link{placing: true}, func(r *rig) {
		_, server := r.pair()
		first := r.mapAt(server, 0)
		_, err := server.Map(page-1, page)
		require.ErrorContains(r, err, "overlap")
		r.mapAt(server, page)
		_, err = server.Map(2*page, page)
		require.ErrorIs(r, err, syscall.ENOBUFS)

		require.NoError(r, first.Unmap())
		require.ErrorIs(r, first.Unmap(), rsocket.ErrUnmapped)
		placerOf(server).registering = func() { assert.NoError(r, server.Close()) }
		_, err = server.Map(0, page)
		require.ErrorIs(r, err, net.ErrClosed)
		require.Zero(r, placerOf(server).Registered())
	})
}

var waysToUnmap = map[string]func(*Stream, rsocket.MappedBuffer) error{
	"Unmap": func(_ *Stream, m rsocket.MappedBuffer) error { return m.Unmap() },
	"Close": func(s *Stream, _ rsocket.MappedBuffer) error { return s.Close() },
	"Reset": func(s *Stream, _ rsocket.MappedBuffer) error { s.Reset(); return nil },
}

func TestMappingStaysOpenUntilThePeerHasHeard(t *testing.T) {
	for name, unmap := range waysToUnmap {
		t.Run(name, func(t *testing.T) {
			over(t, link{placing: true}, func(r *rig) {
				client, server := r.pair()
				otherClient, otherServer := r.pair()
				m := r.mapAt(server, 0)
				r.carriers[0].stop(true)
				done := r.inBackground(func() error { return unmap(server, m) })
				time.Sleep(time.Second)
				require.NoError(r, writeAt(client, noise[:page], 0))
				require.Equal(r, name == "Reset", len(done) == 1)

				r.carriers[0].stop(false)
				synctest.Wait()
				require.Len(r, done, 1)
				require.NoError(r, <-done)
				require.Zero(r, placerOf(server).Registered())
				require.Error(r, writeAt(client, noise[:1], 0))
				r.requireCarries(otherClient, otherServer, 10)
			})
		})
	}
}

func TestMappingIsClosedToAPeerThatNeverAnswers(t *testing.T) {
	for name, unmap := range waysToUnmap {
		t.Run(name, func(t *testing.T) {
			over(t, link{placing: true}, func(r *rig) {
				r.rawDialler().open(1)
				server := r.accept()
				m := r.mapAt(server, 0)
				done := r.inBackground(func() error { return unmap(server, m) })
				time.Sleep(rsocket.UnmapWait)
				synctest.Wait()
				require.Len(r, done, 1)
				require.Zero(r, placerOf(server).Registered())
			})
		})
	}
}

func TestMappingsEndWithThePeersCloseOrTheTrunk(t *testing.T) {
	over(t, link{placing: true}, func(r *rig) {
		client, server := r.pair()
		_, other := r.pair()
		r.mapAt(server, 0)
		r.mapAt(other, 0)
		require.NoError(r, client.Close())
		synctest.Wait()
		require.Equal(r, page, placerOf(server).Registered())
		r.carriers[0].fail()
		synctest.Wait()
		require.Zero(r, placerOf(server).Registered())
	})
}

func TestMappingsOutliveTheirDevice(t *testing.T) {
	over(t, link{placing: true, capacity: 16 << 10, piece: 100}, func(r *rig) {
		client, server := r.pair()
		mappings := []rsocket.MappedBuffer{r.mapAt(server, 0)}
		requirePlaces := func(seed int, byDevice bool) {
			before := placedBy(client)
			for _, m := range mappings {
				require.NoError(r, writeAt(client, noise[seed:][:page-1], m.Offset()+1))
				r.requireCarries(client, server, 1)
				require.Equal(r, noise[seed:][:page-1], m.Bytes()[1:])
			}
			require.Equal(r, byDevice, placedBy(client) > before)
		}
		move(server, 0)
		mappings = append(mappings, r.mapAt(server, page))
		requirePlaces(1, false)
		require.Zero(r, server.Counters().Registered)

		move(server, 2)
		requirePlaces(2, true)
		require.Equal(r, 2*page, placerOf(server).Registered())
	})
}

func TestMapThatRacesAMoveGetsAKey(t *testing.T) {
	over(t, link{placing: true}, func(r *rig) {
		_, server := r.pair()
		move(server, 0)
		placer := placerOf(server)
		placer.registered = sync.OnceFunc(func() { move(server, 2) })
		r.mapAt(server, 0)
		require.Equal(r, page, placer.Registered())
	})
}

func TestUnmapWaitsForAKeyThatIsBeingMade(t *testing.T) {
	over(t, link{placing: true}, func(r *rig) {
		_, server := r.pair()
		m, unmapped := r.mapAt(server, 0), make(chan error)
		placerOf(server).registering = func() { go func() { unmapped <- m.Unmap() }() }
		move(server, 2)
		require.NoError(r, <-unmapped)
		require.Zero(r, placerOf(server).Registered())
	})
}

func TestBytesForABufferThatWasClosedResetTheirStream(t *testing.T) {
	over(t, link{placing: true}, func(r *rig) {
		client, server := r.pair()
		otherClient, otherServer := r.pair()
		move(server, 0)
		m := r.mapAt(server, 0)
		r.carriers[0].stop(true)
		require.NoError(r, m.Unmap())
		require.NoError(r, writeAt(client, noise[:page], 0))
		synctest.Wait()
		r.carriers[0].stop(false)
		synctest.Wait()
		r.requireRest(client, nil, syscall.ECONNRESET)
		r.requireRest(server, nil, syscall.ECONNABORTED)
		require.Equal(r, make([]byte, page), m.Bytes())
		r.requireCarries(otherClient, otherServer, 10)
	})
}

func TestBlockedWriteAtSaysHowFarItCame(t *testing.T) {
	const size = 100 << 10
	for name, c := range map[string]struct {
		event func(client, server *Stream, m rsocket.MappedBuffer) error
		err   error
	}{
		"room":       {func(_, _ *Stream, _ rsocket.MappedBuffer) error { return nil }, nil},
		"unmap":      {func(_, _ *Stream, m rsocket.MappedBuffer) error { return m.Unmap() }, rsocket.ErrNotMapped},
		"peer close": {func(_, s *Stream, _ rsocket.MappedBuffer) error { return s.Close() }, syscall.EPIPE},
		"own close":  {func(c, _ *Stream, _ rsocket.MappedBuffer) error { return c.Close() }, net.ErrClosed},
		"deadline":   {func(c, _ *Stream, _ rsocket.MappedBuffer) error { return c.SetWriteDeadline(time.Now()) }, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, link{placing: true, capacity: 16 << 10}, func(r *rig) {
				client, server := r.pair()
				move(server, 0)
				m, err := server.Map(0, size)
				require.NoError(r, err)
				synctest.Wait()
				r.carriers[0].peer.stop(true)
				var n int
				done := r.inBackground(func() (err error) {
					n, err = client.WriteAt(noise[:size], 0)
					return err
				})
				require.Empty(r, done)
				happened := r.inBackground(func() error { return c.event(client, server, m) })
				r.carriers[0].peer.stop(false)
				require.ErrorIs(r, <-done, c.err)
				require.NoError(r, <-happened)
				require.Positive(r, n)
				require.Equal(r, c.err == nil, n == size)
				synctest.Wait()
				server.Lock() // which the copy was made under
				defer server.Unlock()
				require.True(r, bytes.Equal(append(noise[:n:n], make([]byte, size-n)...), m.Bytes()))
			})
		})
	}
}

func TestBadMappingFramesEndOnlyTheirTrunk(t *testing.T) {
	mapOf := func(body []byte) []byte { return append(encode(frame{frameMap, 0, 1})[:HeaderSize], body...) }
	placeOf := func(entry, at uint32) []byte {
		return binary.BigEndian.AppendUint64(encode(frame{framePlace, 2, 1})[:HeaderSize], uint64(entry)<<32|uint64(at))
	}
	for _, c := range []struct {
		complaint string
		wire      []byte
	}{
		{"entry 2, which is not free", encode(frame{frameMap, testMappings, 1})},
		{"entry 0, which is not free", encode(frame{frameMap, 0, 1}, frame{frameMap, 0, 1})},
		{"entry 1, which is not free", encode(frame{frameMap, 1, 1}, frame{frameUnmap, 1, 1}, frame{frameMap, 1, 1})},
		{"map with the value 128", encode(frame{frameMap, rsocket.MaxMappings, 1})},
		{"map out of turn, on stream 2", encode(frame{frameOpen, 0, 2}, frame{frameMap, 0, 2})},
		{"map out of turn, on stream 1", encode(frame{frameClose, 0, 1}, frame{frameMap, 0, 1})},
		{"unmap out of turn", encode(frame{frameUnmap, 0, 1})},
		{"unmapped out of turn", encode(frame{frameUnmapped, 0, 1})}, // it is mapped
		{"unmapped out of turn", encode(frame{frameUnmapped, 1, 1})}, // it is free
		{"unmapped out of turn", encode(frame{frameUnmapped, testMappings, 1})},
		{"rekey out of turn", encode(frame{frameRekey, 0, 1})},
		{"place out of turn", placeOf(1, 0)},
		{"place out of turn", placeOf(math.MaxUint32, 0)},
		{"place out of turn", append(encode(frame{frameEOF, 0, 1}), placeOf(0, 0)...)},
		{"2 bytes at 4095, in a buffer of 4096", placeOf(0, page-1)},
		{"2 bytes at 4294967295", placeOf(0, math.MaxUint32)},
		{"is empty", mapOf(mapBody(0, page, 0))},
		{"overflows", mapOf(mapBody(0, math.MaxUint64, page))},
		{"outside the offsets", mapOf(mapBody(-1, page, page))},
		{"outside the offsets", mapOf(mapBody(math.MaxInt64, page, page))},
	} {
		t.Run(c.complaint, func(t *testing.T) {
			over(t, link{placing: true}, func(r *rig) {
				client, server := r.pair()
				p := r.rawDialler()
				p.open(1)
				victim := r.accept()
				r.mapAt(victim, 0)
				p.sendBytes(c.wire)
				r.requireBroken(p, c.complaint)
				require.Zero(r, placerOf(victim).Registered())
				r.requireCarries(client, server, 10)
			})
		})
	}
}

func TestAnswerToAnUnmapThatIsUnsentEndsTheTrunk(t *testing.T) {
	over(t, link{placing: true, capacity: 16 << 10}, func(r *rig) {
		p := r.rawDialler()
		p.open(1)
		server := r.accept()
		p.stop(true)
		r.fill(server, 1)
		done := r.inBackground(r.mapAt(server, 0).Unmap)
		p.send(frame{frameUnmapped, 0, 1})
		p.stop(false)
		r.requireBroken(p, "unmapped out of turn")
		require.NoError(r, <-done)
		_, err := io.ReadAll(server)
		require.ErrorIs(r, err, syscall.EPROTO)
	})
}
