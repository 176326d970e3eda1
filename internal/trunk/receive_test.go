package trunk

import (
	"encoding/binary"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

func TestHeadersAreAsDocumented(t *testing.T) {
	for wire, want := range map[string]frame{
		"0001000001020304": {frameData, 65536, 0x01020304},
		"0100000100000001": {frameOpen, ownPort, 1},
		"0200000000000001": {frameQueued, 0, 1},
		"0300ffff00000001": {frameReady, 65535, 1},
		"0400000400000001": {frameRefuse, int(refusedPortInUse), 1},
		"0500000000000001": {frameConfirm, 0, 1},
		"0640440000000001": {frameWindow, 4<<20 + 17<<10, 1},
		"0700000000000001": {frameEOF, 0, 1},
		"08ffffffffffffff": {frameClose, 1<<24 - 1, 1<<32 - 1},
		"0900000000000001": {frameReset, 0, 1},
		"0a00000000000000": {frameRetire, 0, 0},
		"0b00004000000000": {frameNote, 64, 0},
		"0c00007f00000001": {frameMap, 127, 1},
		"0d00000000000001": {frameUnmap, 0, 1},
		"0e00000000000001": {frameUnmapped, 0, 1},
	} {
		header := encode(want)[:HeaderSize]
		assert.Equal(t, wire, hex.EncodeToString(header))
		got, err := decodeFrame((*[HeaderSize]byte)(header))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestHeaderIsRefusedOrEncodesToItself(t *testing.T) {
	random, good := rand.New(rand.NewPCG(1, 1)), 0
	for range seeds(20_000) {
		var header, again [HeaderSize]byte
		binary.BigEndian.PutUint64(header[:], random.Uint64N(uint64(len(frameTypes))+2)<<56|random.Uint64N(1<<24)>>random.IntN(30)<<32|random.Uint64N(3))
		f, err := decodeFrame(&header)
		if err != nil {
			require.ErrorIs(t, err, syscall.EPROTO)
			continue
		}
		f.encode(&again)
		require.Equal(t, header, again)
		good++
	}
	require.Greater(t, good, 1000)
}

type badInput struct {
	complaint string
	frames    []frame
}

// These follow the opening of stream 1.
var badFromEitherEnd = []badInput{
	{"unknown type 17", []frame{{framePlace + 1, 0, 1}}},
	{"data with the value 0", []frame{{frameData, 0, 1}}},
	{"data with the value 65537", []frame{{frameData, maxBody + 1, 1}}},
	{"EOF with the value 1", []frame{{frameEOF, 1, 1}}},
	{"data out of turn, on stream 0", []frame{{frameData, 1, 0}}},
	{"data out of turn, on stream 9", []frame{{frameData, 1, 9}}},
	{"reset out of turn, on stream 9", []frame{{frameReset, 0, 9}}},
	{"retire out of turn", []frame{{frameRetire, 0, 1}}},
	{"17409 bytes beyond the window", []frame{{frameData, maxBody, 1}, {frameData, maxBody, 1}, {frameData, overdraft + 1, 1}}},
	{"a window of 4194305 bytes", []frame{{frameWindow, maxWindow - initialWindow + 1, 1}}},
	{"data out of turn", []frame{{frameEOF, 0, 1}, {frameData, 1, 1}}},
	{"EOF out of turn", []frame{{frameEOF, 0, 1}, {frameEOF, 0, 1}}},
	{"never sent", []frame{{frameClose, 1, 1}}},
	{"window out of turn", []frame{{frameClose, 0, 1}, {frameWindow, 1, 1}}},
	{"reset out of turn", []frame{{frameReset, 0, 1}, {frameReset, 0, 1}}},
	{"open out of turn", []frame{{frameOpen, 0, 1}}},
	{"confirm out of turn", []frame{{frameConfirm, 0, 1}}},
	{"ready out of turn", []frame{{frameReady, 1, 1}}},
	{"refuse out of turn", []frame{{frameRefuse, 1, 1}}},
	{"note with the value 65", []frame{{frameNote, maxNote + 1, 0}}},
	{"note out of turn, on stream 1", []frame{{frameNote, 1, 1}}},
	// These need a gate, or direct placement.
	{"note out of turn, on stream 0", []frame{{frameNote, 1, 0}}},
	{"map out of turn", []frame{{frameMap, 0, 1}}},
}

func TestBadDiallerLosesOnlyItsOwnTrunk(t *testing.T) {
	for _, c := range append([]badInput{
		{"open out of turn, on stream 3", []frame{{frameOpen, 0, 3}}},
		{"open with the port 2", []frame{{frameOpen, 2, 2}}},
		{"retire out of turn", []frame{{frameRetire, 0, 0}}},
		{"data out of turn, on stream 2", []frame{{frameOpen, 0, 2}, {frameData, 1, 2}}},
		{"close out of turn, on stream 2", []frame{{frameOpen, 0, 2}, {frameClose, 0, 2}}},
		{"more than 3 streams", []frame{{frameOpen, 0, 2}, {frameOpen, 0, 3}, {frameOpen, 0, 4}}},
	}, badFromEitherEnd...) {
		t.Run(c.complaint, func(t *testing.T) {
			over(t, link{maxStreams: 3}, func(r *rig) {
				client, server := r.pair()
				p := r.rawDialler()
				p.open(1)
				victim := r.accept()
				p.send(c.frames...)
				r.requireBroken(p, c.complaint)
				_, err := victim.Write(noise[:maxBody+1])
				require.Error(r, err)
				r.requireCarries(client, server, 1000)
			})
		})
	}
}

func TestBadListenerIsNamedByItsStreams(t *testing.T) {
	for _, c := range append([]badInput{
		{"open out of turn, on stream 2", []frame{{frameOpen, 0, 2}}},
		{"retire out of turn", []frame{{frameRetire, 0, 0}, {frameRetire, 0, 0}}},
		{"queued out of turn", []frame{{frameQueued, 0, 2}, {frameQueued, 0, 2}}},
		{"ready with the value 0", []frame{{frameReady, 0, 2}}},
		{"refuse with the value 5", []frame{{frameRefuse, 5, 2}}},
		{"data out of turn, on stream 2", []frame{{frameReady, 2, 2}, {frameData, 1, 2}}},
		{"reset out of turn, on stream 2", []frame{{frameReset, 0, 2}}},
	}, badFromEitherEnd...) {
		t.Run(c.complaint, func(t *testing.T) {
			over(t, link{}, func(r *rig) {
				p, first := r.rawListener()
				p.send(frame{frameReady, 1, 1})
				require.NoError(r, first.result())
				second := r.begin(r.Context(), -1, r.request())
				p.send(c.frames...)
				require.ErrorIs(r, second.result(), syscall.EPROTO)
				require.ErrorContains(r, second.result(), c.complaint)
				require.True(r, p.isReleased())
			})
		})
	}
}

func TestBytesBeforeABadFrameAreKept(t *testing.T) {
	over(t, link{piece: 1}, func(r *rig) {
		p := r.rawDialler()
		p.open(1)
		p.send(frame{frameData, 100, 1}, frame{frameData, 0, 1})
		r.requireBroken(p, "data")
		r.requireRest(r.accept(), noise[:100], syscall.EPROTO)
	})
}

func TestReadBehindAPeekIsNotServedOutOfOrder(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.write(client, noise[:10])
		var view socket.View
		require.NoError(r, server.Peek(&view, make([]byte, 100), socket.Copier))
		require.Equal(r, noise[:10], view.Bytes)
		var reading sync.WaitGroup
		var got []byte
		var err error
		reading.Go(func() { got, err = io.ReadAll(server) })
		synctest.Wait()
		r.write(client, noise[10:20])
		require.NoError(r, client.Close())
		require.NoError(r, server.Consume(&view, 4))
		reading.Wait()
		require.NoError(r, err)
		require.Equal(r, noise[4:20], got)
	})
}

func TestCarrierThatEndsAtAnyByteGivesNoEOF(t *testing.T) {
	wire := encode(frame{frameData, 5, 1}, frame{frameClose, 0, 1})
	for cut := range len(wire) {
		over(t, link{piece: 3}, func(r *rig) {
			p := r.rawDialler()
			p.open(1)
			p.sendBytes(wire[:cut])
			p.fail()
			r.requireRest(r.accept(), noise[:min(5, max(0, cut-HeaderSize))], syscall.ECONNRESET)
		})
	}
}

func TestEndlessOpensAndResetsEndTheTrunk(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p := r.rawDialler()
		var frames []frame
		for id := streamID(1); id < maxFruitless; id++ {
			frames = append(frames, frame{frameOpen, 0, id}, frame{frameReset, 0, id})
		}
		for some := range slices.Chunk(frames, 200) {
			p.send(some...)
		}
		require.Empty(r, r.broken)
		p.send(frame{frameOpen, 0, maxFruitless}, frame{frameReset, 0, maxFruitless})
		r.requireBroken(p, "65536 streams that it did not confirm")
		require.Zero(r, r.backlog())
	})
}

func TestStreamsThatAreResetBeforeAcceptStillFillTheBacklog(t *testing.T) {
	over(t, link{}, func(r *rig) {
		p := r.rawDialler()
		for id := streamID(1); id <= maxBacklog; id++ {
			p.send(frame{frameOpen, 0, id})
			p.send(frame{frameConfirm, 0, id}, frame{frameReset, 0, id})
		}
		p.frames(r.T)
		p.send(frame{frameOpen, 0, maxBacklog + 1})
		require.Equal(r, []frame{{frameQueued, 0, maxBacklog + 1}}, p.frames(r.T))
		require.Equal(r, maxBacklog, r.backlog())
	})
}

func TestPeerThatAsksWithoutReadingLosesItsTrunk(t *testing.T) {
	for name, ask := range map[string]func(streamID) []frame{
		"refusals": func(id streamID) []frame { return []frame{{frameOpen, ownPort, id}} },
		"closes":   func(id streamID) []frame { return []frame{{frameOpen, 0, id}, {frameReset, 0, id}} },
	} {
		t.Run(name, func(t *testing.T) {
			const capacity, streams = 16 << 10, 100
			over(t, link{capacity: capacity, maxStreams: streams}, func(r *rig) {
				p := r.rawDialler()
				p.mu.Lock()
				p.deaf = true
				p.mu.Unlock()
				for id := range streamID(capacity/HeaderSize + streams + 2) {
					p.send(ask(id + 1)...)
				}
				r.requireBroken(p, "more than 100 streams")
			})
		})
	}
}

func TestGrantsThatFindNoRoomAreNotLost(t *testing.T) {
	over(t, link{capacity: 16 << 10}, func(r *rig) {
		r.listen(Options{Window: initialWindow})
		client, server := r.pair()
		r.write(client, noise[:initialWindow])
		r.carriers[0].stop(true)
		r.fill(server, 1) // to the last header or so
		for range initialWindow / 1024 {
			_, err := io.ReadFull(server, make([]byte, 1024))
			require.NoError(r, err)
		}
		r.carriers[0].stop(false)
		require.Len(r, r.fill(client, 1024), initialWindow)
	})
}

// plausible makes frames that a trunk may well take.
func plausible(random *rand.Rand) (wire []byte) {
	for opened := streamID(2); len(wire) < 300; {
		f := frame{kind: pick(random, frameData, frameData, frameWindow, frameNote, frameMap, frameType(random.IntN(len(frameTypes)))), stream: 1}
		switch f.value = frameTypes[f.kind].least; f.kind {
		case frameData, frameWindow:
			f.value += random.IntN(20)
		case frameOpen:
			opened++
			f.stream = opened
		case frameRetire:
			f.stream = 0
		case frameNote:
			f.value, f.stream = 1+random.IntN(maxNote), 0
		case frameMap, frameUnmap, frameUnmapped:
			if f.value = random.IntN(testMappings); f.kind == frameMap && random.IntN(4) > 0 {
				wire, f.kind = append(wire, encode(f)...), frameUnmap
			}
		default:
			f.stream = 1 + streamID(random.IntN(int(opened)))
		}
		wire = append(wire, encode(f)...)
	}
	return wire
}

// FuzzReceive sends any bytes to an end that has one stream opening, and one open with a
// mapping and an Unmap under way. It must answer in good frames, hang up only with a reason, and
// leave nothing behind.
func FuzzReceive(f *testing.F) {
	for seed := range seeds(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		f.Add(plausible(random), uint8(random.IntN(40)), seed%2 == 0)
	}
	f.Fuzz(func(t *testing.T, wire []byte, piece uint8, toListener bool) {
		over(t, link{capacity: 16 << 10, maxStreams: 8, placing: true, gated: true}, func(r *rig) {
			var p *rawPeer
			var s *Stream
			if toListener {
				p = r.rawDialler()
				p.open(1)
				p.send(frame{frameOpen, 0, 2})
				s = r.accept()
			} else {
				var first *dialling
				p, first = r.rawListener()
				p.send(frame{frameReady, testMappings<<mappingsShift | 1, 1})
				require.NoError(r, first.result())
				s = first.stream
				defer r.begin(r.Context(), -1, r.request()).result() //nolint:errcheck // any outcome will do
			}
			r.inBackground(r.mapAt(s, 0).Unmap)
			r.mapAt(s, page)
			for some := range slices.Chunk(wire, 1+int(piece)) {
				p.sendBytes(some)
			}
			p.frames(r.T)
			if toListener && p.isReleased() {
				r.requireBroken(p, "protocol")
			}
			p.fail()
			got, err := io.ReadAll(s)
			require.LessOrEqual(r, len(got), min(len(wire), initialWindow+overdraft))
			if err != nil && !isViolation(err) {
				require.ErrorIs(r, err, syscall.ECONNRESET)
			}
		})
	})
}
