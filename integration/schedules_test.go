package integration

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

var scheduleCount = flag.Int("schedules", 0, "how many seeded schedules to run (default 200, or 10,000 in a full run)")

// TestEmulatedSchedules mixes faults with concurrent reads, writes, deadlines and
// closes, on a fake clock: on a few streams or many of one trunk, on dedicated trunks and on
// bare rsockets, with TCP or without. A seed fixes what each goroutine does and when, though
// not the order of those that act at one instant. Repeat one with -run 'EmulatedSchedules/seed_N$'.
func TestEmulatedSchedules(t *testing.T) {
	var endings [2]atomic.Int32
	t.Cleanup(func() {
		if endings[0].Load()+endings[1].Load() >= 200 {
			assert.Greater(t, min(endings[0].Load(), endings[1].Load()), int32(20), "too few streams ended well, or too few badly")
		}
	})
	forEachSeed(t, func(t *testing.T, seed uint64) {
		for _, f := range runSchedule(t, seed) {
			if f.ending == io.EOF { //nolint:errorlint // it must be bare
				endings[0].Add(1)
			} else {
				endings[1].Add(1)
			}
		}
	})
}

func forEachSeed(t *testing.T, run func(*testing.T, uint64)) {
	count := 200
	if *scheduleCount > 0 {
		count = *scheduleCount
	} else if fullRun {
		count = 10_000
	}
	for seed := range uint64(count) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		})
	}
}

// dice are one goroutine's own.
type dice struct{ *rand.Rand }

func (d dice) fork() dice       { return dice{rand.New(rand.NewPCG(d.Uint64(), 0))} }
func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// size and span give each order of magnitude the same chance.
func (d dice) size(bits int) int           { return 1 + d.IntN(1<<d.IntN(bits+1)) }
func (d dice) span(bits int) time.Duration { return time.Duration(d.size(bits)) * time.Microsecond }

func (d dice) dawdle() {
	if d.oneIn(6) {
		time.Sleep(d.span(22))
	}
}

func (d dice) deadline(set func(time.Time) error) {
	var deadline time.Time
	if d.oneIn(4) {
		deadline = time.Now().Add(d.span(16) - 10*time.Microsecond)
	}
	_ = set(deadline) // the call that follows fails in the same way
}

type schedule struct {
	twoHosts
	t       *testing.T
	running sync.WaitGroup
	// sizeBits bounds the length of a flow.
	sizeBits int
	// harmful is set before a fault that may end connections.
	harmful atomic.Bool
	killed  atomic.Pointer[rconntest.Host]
	// unplugged has the hosts that have lost a device, and with it maybe what that had acknowledged.
	unplugged []*rconntest.Host

	mu    sync.Mutex
	flows []*flow
}

func runSchedule(t *testing.T, seed uint64) []*flow {
	d := dice{rand.New(rand.NewPCG(seed, 1))}
	pair, newFabric, withTCP := adapterPairs[d.IntN(len(adapterPairs))], rconntest.NewFabric, d.oneIn(2)
	if withTCP {
		newFabric = rconntest.NewFabricWithTCP
	}
	s := &schedule{t: t, twoHosts: twoHostsOn(t, newFabric(), pair.from, pair.to), sizeBits: 20}
	s.emulatedTCP = withTCP
	connections := 1 + d.IntN(3)
	switch d.IntN(5) {
	case 0:
		s.dedicated()
	case 1:
		s.network = s.withoutTrunks()
		s.client.SetConfig(rconn.Config{Rsockets: true})
		s.server.SetConfig(rconn.Config{Rsockets: true})
	case 2, 3:
		connections, s.sizeBits = 4+d.IntN(29), 18
	}
	for _, host := range []*rconntest.Host{s.client, s.server} {
		host.SetInlineLimit([]uint32{0, 64, 128, 1024}[d.IntN(4)])
	}
	watchdog := time.AfterFunc(6*time.Hour, func() {
		t.Error("something hangs")
		s.client.Kill()
		s.server.Kill()
	})
	defer watchdog.Stop()

	l := s.listener(t)
	faults := d.fork()
	s.running.Go(func() { s.injectFaults(faults) })
	for i := range connections {
		if i < 3 || d.oneIn(4) { // so that many are busy at once
			d.dawdle()
		}
		if !s.open(d.fork(), l) {
			break // its other end may yet reach Accept, and be taken for the next one's
		}
	}
	s.running.Wait()
	_ = l.Close() // a killed host has done that

	for _, f := range s.flows {
		s.judge(f)
	}
	time.Sleep(20 * time.Minute) // TCP sends again for over 15
	assert.Zero(t, kernelOf(s.client).Usage())
	assert.Zero(t, kernelOf(s.server).Usage())
	return s.flows
}

func (s *schedule) injectFaults(d dice) {
	link := s.fabric.Link(s.client, s.server)
	for range d.IntN(6) {
		time.Sleep(d.span(21))
		host := []*rconntest.Host{s.client, s.server}[d.IntN(2)]
		switch d.IntN(14) {
		case 0, 1, 2:
			link.SetDelay(d.span(15))
		case 3, 4:
			link.Cut()
			time.Sleep(d.span(19))
			link.Restore()
			time.Sleep(time.Second) // so that outages do not add up
		case 5:
			host.SetMemlockLimit(uint64(d.size(22)))
		case 6:
			command := []rconntest.Command{rconntest.RegisterMemory, rconntest.CreateQP, rconntest.ModifyQP, rconntest.Accept}[d.IntN(4)]
			err := host.FailCommand(command, syscall.EIO)
			time.Sleep(d.span(22))
			if err = errors.Join(err, host.FailCommand(command, nil)); err != nil {
				s.t.Error(err)
			}
		case 7, 8:
			s.harmful.Store(true)
			link.Cut()
			if time.Sleep(time.Second + d.span(26)); d.oneIn(2) {
				return
			}
			link.Restore()
		case 9:
			s.harmful.Store(true)
			s.killed.Store(host)
			host.Kill()
			return
		case 10, 11:
			s.harmful.Store(true)
			lose(host, s.peerOf(host), []emulator.Loss{{All: true}, {Above: 1024}, {FromByte: uint64(d.size(18))}}[d.IntN(3)])
			time.Sleep(time.Second + d.span(23))
			lose(host, s.peerOf(host), emulator.Loss{})
		case 12:
			s.harmful.Store(true)
			s.unplugged = append(s.unplugged, host)
			addAgain := kernelOf(host).RemoveDevice(host.Addr())
			time.Sleep(d.span(23))
			addAgain()
		case 13:
			if s.emulatedTCP {
				s.harmful.Store(true)
				for _, flow := range tcpOf(host).Flows() {
					flow.Reset()
				}
			}
		}
	}
}

func (s *schedule) peerOf(host *rconntest.Host) *rconntest.Host {
	if host == s.client {
		return s.server
	}
	return s.client
}

func (s *schedule) open(d dice, l net.Listener) bool {
	dialled, err := s.dial(context.Background(), "tcp", l.Addr().String())
	if err != nil {
		if s.killed.Load() == nil && (!s.emulatedTCP || !s.harmful.Load()) {
			require.ErrorAs(s.t, err, new(*fallback.Reason))
		}
		return false
	}
	if fallback.ReasonOf(dialled) != nil {
		require.NoError(s.t, dialled.Close())
		return false
	}
	_ = l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(time.Minute))
	accepted, err := l.Accept()
	if err != nil { // the server failed after the client had its reply
		_, err = dialled.Read(make([]byte, 1))
		require.ErrorAs(s.t, err, new(*net.OpError))
		require.NoError(s.t, dialled.Close())
		return false
	}
	ends := [2]*scheduledEnd{{Conn: dialled.(*rconn.Conn), host: s.client}, {Conn: accepted.(*rconn.Conn), host: s.server}}
	for i, end := range ends {
		s.drive(d.fork(), end, ends[1-i])
	}
	return true
}

type scheduledEnd struct {
	*rconn.Conn
	host *rconntest.Host
	// early is set before a Close that does not wait for the traffic to end.
	early atomic.Bool
	busy  sync.WaitGroup
	once  sync.Once
}

// A flow is one direction of a connection. Its results are read when all has ended.
type flow struct {
	from, to *scheduledEnd
	bytes    []byte

	taken, read  int
	drained      bool
	writeFailure error
	closeFailure error
	ending       error
}

// drive starts the flow from one end, and closes that end early or once both of
// its flows are over.
func (s *schedule) drive(d dice, from, to *scheduledEnd) {
	f := &flow{from: from, to: to, bytes: scheduleNoise()[d.IntN(1000):][:d.size(s.sizeBits)-1]}
	s.mu.Lock()
	s.flows = append(s.flows, f)
	s.mu.Unlock()
	for _, end := range []*scheduledEnd{from, to} {
		end.once.Do(func() { end.busy.Add(2) })
	}
	writer, reader := d.fork(), d.fork()
	s.running.Go(func() { defer from.busy.Done(); f.write(writer) })
	s.running.Go(func() { defer to.busy.Done(); f.readAll(s.t, reader) })
	s.running.Go(func() {
		if d.oneIn(6) {
			time.Sleep(d.span(22))
			from.early.Store(true)
		} else {
			from.busy.Wait()
		}
		f.closeFailure = from.Close()
	})
}

var scheduleNoise = sync.OnceValue(func() []byte { return noise(1<<20 + 1000) })

func (f *flow) write(d dice) {
	for f.taken < len(f.bytes) {
		d.dawdle()
		d.deadline(f.from.SetWriteDeadline)
		rest := f.bytes[f.taken:]
		n, err := writeSomehow(d, f.from.Conn, rest[:min(len(rest), d.size(19))])
		if f.taken += n; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			f.writeFailure = err
			return
		}
	}
	if f.writeFailure = f.from.CloseWrite(); f.writeFailure == nil && d.oneIn(2) {
		f.writeFailure = f.from.Drain(context.Background())
		f.drained = f.writeFailure == nil
	}
}

func writeSomehow(d dice, conn *rconn.Conn, p []byte) (int, error) {
	switch split := d.IntN(len(p)); d.IntN(6) {
	case 0:
		n, err := conn.WriteBuffers(p[:split], p[split:])
		return int(n), err
	case 1:
		n, err := conn.ReadFrom(bytes.NewReader(p))
		return int(n), err
	case 2:
		return conn.WriteInPlace(min(len(p), rconn.MaxInPlace), func(buffer []byte) int {
			d.dawdle()
			return copy(buffer, p)
		})
	}
	return conn.Write(p)
}

// readAll checks that what comes is an exact prefix.
func (f *flow) readAll(t *testing.T, d dice) {
	take := func(got []byte) int {
		d.dawdle()
		if !bytes.HasPrefix(f.bytes[min(f.read, len(f.bytes)):], got) {
			t.Errorf("the %d bytes at %d are not those that were written", len(got), f.read)
		}
		f.read += len(got)
		return len(got)
	}
	buffer := make([]byte, 1<<17)
	for f.ending == nil || errors.Is(f.ending, os.ErrDeadlineExceeded) {
		d.deadline(f.to.SetReadDeadline)
		switch d.IntN(16) {
		case 0:
			if _, f.ending = f.to.WriteTo(writerFunc(take)); f.ending == nil {
				f.ending = io.EOF
			}
		case 1, 2, 3:
			_, f.ending = f.to.ReadInPlace(func(got []byte) int { return take(got[:d.IntN(len(got)+1)]) })
		default:
			var n int
			n, f.ending = f.to.Read(buffer[:d.size(17)])
			take(buffer[:n])
		}
	}
}

type writerFunc func([]byte) int

func (w writerFunc) Write(p []byte) (int, error) { return w(p), nil }

func (s *schedule) judge(f *flow) {
	t, story := s.t, fmt.Sprintf("%d of %d bytes written (%v), %d read (%v)", f.taken, len(f.bytes), f.writeFailure, f.read, f.ending)
	assert.LessOrEqual(t, f.read, f.taken, story)
	for end, err := range map[*scheduledEnd]error{f.from: f.writeFailure, f.to: f.ending} {
		if err != nil && err != io.EOF { //nolint:errorlint // it must be bare
			require.ErrorAs(t, err, new(*net.OpError), story)
			assert.True(t, end.early.Load() || !errors.Is(err, net.ErrClosed), story)
		}
	}
	if errors.Is(f.ending, io.EOF) {
		assert.Equal(t, f.taken, f.read, "a truncated stream ended in EOF: %s", story)
	}
	abandoned := f.to.early.Load() || slices.Contains(s.unplugged, f.to.host)
	if f.drained && !abandoned && s.killed.Load() != f.to.host {
		assert.Equal(t, f.taken, f.read, "Drain promised too much: %s", story)
	}
	if !s.harmful.Load() {
		require.NoError(t, f.closeFailure, story)
	}
	if f.closeFailure == nil && !f.from.early.Load() && !abandoned && s.killed.Load() == nil {
		assert.Equal(t, f.taken, f.read, "Close promised too much: %s", story)
	}
	if !s.harmful.Load() && !f.from.early.Load() && !f.to.early.Load() {
		require.NoError(t, f.writeFailure, story)
		assert.Equal(t, len(f.bytes), f.read, story)
		assert.ErrorIs(t, f.ending, io.EOF, story)
	}
}
