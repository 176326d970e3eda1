package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// streamCases use what a *rconn.Conn has beyond net.Conn, on streams that share a trunk.
var streamCases = map[string]func(lab, *testing.T){
	"all at once":                func(b lab, t *testing.T) { b.useAllAtOnce(t, rconn.Config{}, rconn.Config{}) },
	"all at once, unequal sizes": func(b lab, t *testing.T) { b.useAllAtOnce(t, shallowEnd, deepEnd) },
	"mappings are a stream's":    lab.mappingsAreOneStreams,
	"a mapping goes under fire":  lab.endOfAMappingSparesTheTrunk,
	"windows of a fixed size":    lab.receiveBufferIsEachStreams,
}

func TestEmulatedSharedStreams(t *testing.T) {
	runOnLabs(t, streamCases, func(t *testing.T) lab { return newEmulatedLab(t).lab })
}

func TestKernelSharedStreams(t *testing.T) { runOnLabs(t, streamCases, guestLab) }

type streamEnds struct{ client, server *rconn.Conn }

// streams returns connections on one trunk.
func (b lab) streams(t *testing.T, count int, dialler, server rconn.Config) (all []streamEnds) {
	l, c := b.with(server, rconn.RDMA).listener(t), newCrowd(t)
	c.add(t, b.with(dialler, rconn.RDMA), l, 1)
	queuePairs := b.queuePairs()
	c.add(t, b.with(dialler, rconn.RDMA), l, count-1)
	require.LessOrEqual(t, b.queuePairs(), queuePairs)
	for i := range count {
		renew(t, c.clients[i], c.servers[i])
		all = append(all, streamEnds{c.clients[i].(*rconn.Conn), c.servers[i].(*rconn.Conn)})
	}
	return all
}

// expect is requireRead for a goroutine that is not the test's.
func expect(from io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || bytes.Equal(want, got) {
		return err
	}
	return fmt.Errorf("%d bytes arrived changed", len(want))
}

// signalPeer returns when to has all that from has done.
func signalPeer(from, to net.Conn) error {
	return errors.Join(failureOf(from.Write(farewell)), expect(to, farewell))
}

func (b lab) useAllAtOnce(t *testing.T, dialler, server rconn.Config) {
	var running sync.WaitGroup
	for i, e := range b.streams(t, 6, dialler, server) {
		if i%2 == 1 {
			e.client, e.server = e.server, e.client
		}
		data, uses := noise(200_000+i), []func([]byte) error{e.place, e.passInPlace, e.copy}
		running.Go(func() {
			var err error
			for turn := 0; turn < 2*len(uses) && err == nil; turn++ {
				err = uses[(i+turn)%len(uses)](data)
			}
			if err = errors.Join(err, e.client.Drain(t.Context())); err != nil {
				t.Errorf("stream %d: %v", i, err)
				return
			}
			sender, receiver := rconn.MetricsOf(e.client), rconn.MetricsOf(e.server)
			assert.EqualValues(t, 6*len(data)+2*len(farewell), sender.BytesSent)
			assert.EqualValues(t, 4*len(data)+2*len(farewell), receiver.BytesReceived, "placed bytes are not received")
			assert.EqualValues(t, 2*len(farewell), sender.BytesReceived)
			assert.Positive(t, min(sender.InlineSends, sender.RDMAWrites, sender.Doorbells))
			assert.Positive(t, sender.PinnedBytes)
			assert.NotEmpty(t, sender.Device)
		})
	}
	running.Wait()
}

// place uses the same offsets on every stream.
func (e streamEnds) place(data []byte) error {
	m, err := e.server.Map(0, len(data))
	if err != nil {
		return err
	}
	return errors.Join(
		signalPeer(e.server, e.client), failureOf(e.client.WriteAt(data, 0)), signalPeer(e.client, e.server),
		m.Unmap(), expect(bytes.NewReader(m.Bytes()), data))
}

func (e streamEnds) passInPlace(data []byte) error {
	writing := inBackground(func() error {
		for piece := range slices.Chunk(data, rconn.MaxInPlace) {
			if _, err := e.client.WriteInPlace(len(piece), func(buffer []byte) int { return copy(buffer, piece) }); err != nil {
				return err
			}
		}
		return nil
	})
	var got bytes.Buffer
	for got.Len() < len(data) {
		if _, err := e.server.ReadInPlace(func(arrived []byte) int {
			got.Write(arrived)
			return len(arrived)
		}); err != nil {
			return err
		}
	}
	return errors.Join(writing(), expect(&got, data))
}

var errEnough = errors.New("all has come")

// A filling takes so many bytes.
type filling struct {
	got  bytes.Buffer
	size int
}

func (f *filling) Write(p []byte) (int, error) {
	if f.got.Write(p); f.got.Len() >= f.size {
		return len(p), errEnough
	}
	return len(p), nil
}

// copy goes by ReadFrom and WriteTo.
func (e streamEnds) copy(data []byte) error {
	writing := inBackground(func() error { return failureOf(io.Copy(e.client, struct{ io.Reader }{bytes.NewReader(data)})) })
	sink := &filling{size: len(data)}
	if _, err := io.Copy(sink, e.server); !errors.Is(err, errEnough) {
		return errors.Join(err, io.ErrUnexpectedEOF)
	}
	return errors.Join(writing(), expect(&sink.got, data))
}

func (b lab) mappingsAreOneStreams(t *testing.T) {
	const size = 1000
	all := b.streams(t, 3, rconn.Config{PeerMappings: 1}, rconn.Config{})
	var mappings []*rconn.Mapping
	for i, e := range all[:2] {
		m, err := e.server.Map(int64(i)*size, size)
		require.NoError(t, err)
		require.ErrorIs(t, failureOf(e.server.Map(5*size, 1)), syscall.ENOBUFS)
		require.NoError(t, signalPeer(e.server, e.client))
		mappings = append(mappings, m)
	}
	for i, e := range all {
		for owner, m := range mappings {
			if owner != i {
				require.ErrorIs(t, failureOf(e.client.WriteAt(farewell, m.Offset())), rconn.ErrNotMapped)
			}
		}
		require.NoError(t, signalPeer(e.client, e.server))
	}
	for _, m := range mappings {
		require.NoError(t, m.Unmap())
		assert.Equal(t, make([]byte, size), m.Bytes())
	}
}

// A write to a buffer that is no longer registered would fail the queue pair.
func (b lab) endOfAMappingSparesTheTrunk(t *testing.T) {
	all, data := b.streams(t, 21, rconn.Config{}, rconn.Config{}), noise(100_000)
	bystander := all[0]
	for i, e := range all[1:] {
		m, err := e.server.Map(0, len(data))
		require.NoError(t, err)
		require.NoError(t, signalPeer(e.server, e.client))
		require.NoError(t, failureOf(e.client.WriteAt(data, 0)))
		writing := inBackground(func() (err error) {
			for ; err == nil; runtime.Gosched() {
				_, err = e.client.WriteAt(data, 0)
			}
			return err
		})
		require.NoError(t, signalPeer(bystander.client, bystander.server))
		end, want := m.Unmap, rconn.ErrNotMapped
		if i%2 == 1 {
			end, want = e.server.Close, syscall.EPIPE
		}
		require.NoError(t, end())
		clear(m.Bytes())
		require.ErrorIs(t, writing(), want)
		require.NoError(t, signalPeer(bystander.client, bystander.server))
		require.True(t, bytes.Equal(make([]byte, len(data)), m.Bytes()), "the buffer was still open")
	}
}

func (b lab) receiveBufferIsEachStreams(t *testing.T) {
	const window = 200_000
	all := b.streams(t, 3, rconn.Config{}, rconn.Config{ReceiveBuffer: window})
	for _, e := range all {
		write(t, e.client, noise(window))
		require.Zero(t, writeUntilTimeout(t, e.client))
	}
	for _, e := range all {
		require.NoError(t, e.client.Drain(bounded(t)))
		assert.Positive(t, rconn.MetricsOf(e.client).CreditStall)
		requireRead(t, e.server, noise(window))
	}
}

func TestEmulatedDrainWaitsForItsOwnStream(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		all := b.streams(t, 2, rconn.Config{}, rconn.Config{})
		write(t, all[0].client, farewell)
		require.NoError(t, all[0].client.Drain(t.Context()))
		b.link().Cut()
		write(t, all[1].client, farewell)
		require.NoError(t, drainBriefly(t, all[0].client))
		require.ErrorIs(t, drainBriefly(t, all[1].client), context.DeadlineExceeded)
		b.link().Restore()
		require.NoError(t, all[1].client.Drain(t.Context()))
	})
}

func TestEmulatedStreamsThatWaitShareARequest(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		all := b.streams(t, 200, rconn.Config{}, rconn.Config{})
		synctest.Wait()
		b.link().SetDelay(time.Millisecond)
		before := kernelOf(b.client).Requests()
		for _, e := range all {
			write(t, e.client, farewell)
		}
		require.Greater(t, kernelOf(b.client).Requests(), before, "a lone write waits for nothing")
		for _, e := range all {
			requireRead(t, e.server, farewell)
		}
		// Up to 16 leave before one is signalled, and the rest wait behind that.
		assert.LessOrEqual(t, kernelOf(b.client).Requests()-before, 20)
	})
}

// libraryAllocations needs the process to profile them all. It leaves out the emulator's with its
// register page's, and the refills of pools, which the race detector empties at random.
func libraryAllocations() (count int64) {
	runtime.GC() // which publishes the profile
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		var ours, excused bool
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			has := func(part string) bool { return strings.Contains(frame.Function, part) }
			ours = ours || has("rdmaconn/internal/")
			excused = excused || has("internal/emulator") || has("device/mmio") || has("sync.(*Pool)")
		}
		if ours && !excused {
			count += record.AllocObjects
		}
	}
	return count
}

func TestEmulatedStreamsAllocateNothing(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	runtime.MemProfileRate = 1
	fixed := rconn.Config{SendBuffer: 64 << 10, ReceiveBuffer: 64 << 10} // since growing allocates
	all := newEmulatedLab(t).streams(t, 3, fixed, fixed)
	require.Positive(t, libraryAllocations(), "the count does not see the dials")
	const rounds = 100
	for _, size := range []int{64, 4 << 10, 64 << 10} {
		buffer, before := make([]byte, size), libraryAllocations()
		for range rounds {
			for _, e := range all {
				write(t, e.client, buffer)
			}
			for _, e := range all {
				require.NoError(t, failureOf(io.ReadFull(e.server, buffer)))
			}
		}
		// The runtime makes a few as goroutines park. One in each call would be 300.
		assert.Less(t, libraryAllocations()-before, int64(rounds/2), "with %d bytes", size)
	}
}
