package integration

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// TestEmulatedFailoverSchedules cuts both carriers of a trunk at random bytes, again and again,
// while its streams write and place bytes. No cut outlasts TCP's patience, so nothing may fail.
// Repeat one with -run 'FailoverSchedules/seed_N$'.
func TestEmulatedFailoverSchedules(t *testing.T) {
	var ran, toTCP, back, tcpCuts atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d schedules moved to TCP %d times and back %d times, and cut TCP %d times", ran.Load(), toTCP.Load(), back.Load(), tcpCuts.Load())
		if ran.Load() >= 100 {
			assert.Greater(t, min(toTCP.Load(), back.Load(), tcpCuts.Load()), ran.Load(), "the schedules are too gentle")
		}
	})
	forEachSeed(t, func(t *testing.T, seed uint64) {
		s := runCutSchedule(t, dice{rand.New(rand.NewPCG(seed, 2))})
		causes, returns := s.log.moves()
		ran.Add(1)
		toTCP.Add(int64(len(causes)))
		back.Add(int64(returns))
		tcpCuts.Add(int64(s.tcpCuts))
	})
}

// A cutSchedule acts on cues. One comes with each new cut, and whenever a queue pair changes its
// state, so that writes, cuts of TCP and the end all crowd into the moves.
type cutSchedule struct {
	twoHosts
	t       *testing.T
	delay   time.Duration
	log     moveLog
	tcpCuts int
	// exiting, unless it is nil, alone writes, and is killed once it has closed.
	exiting *rconntest.Host

	mu       sync.Mutex
	next     chan struct{} // nil after the last cue
	cuesLeft int
	cuedAt   time.Time
}

func runCutSchedule(t *testing.T, d dice) *cutSchedule {
	pair := adapterPairs[d.IntN(len(adapterPairs))]
	s := &cutSchedule{twoHosts: twoHostsOn(t, rconntest.NewFabricWithTCP(), pair.from, pair.to), t: t, next: make(chan struct{}), cuesLeft: 2 + d.IntN(30)}
	hosts := [2]*rconntest.Host{s.client, s.server}
	for _, host := range hosts {
		config := rconn.Config{SendBuffer: []int{0, 0, 16 << 10}[d.IntN(3)], ReceiveDepth: []int{0, 16}[d.IntN(2)]}
		if host == s.client {
			config.Logger = slog.New(&s.log)
		}
		host.SetConfig(config)
		host.SetInlineLimit([]uint32{0, 64, 1024}[d.IntN(3)])
	}
	l := s.listener(t)
	if d.oneIn(3) {
		s.exiting = hosts[d.IntN(2)]
	}
	var flows [2][]*placingFlow
	for i := range d.size(5) {
		ends := [2]*rconn.Conn{s.connect(t, l.Addr().String()).(*rconn.Conn), s.accept(t, l).(*rconn.Conn)}
		for from := range ends {
			f := &placingFlow{from: ends[from], to: ends[1-from], seed: d.Uint64(), silent: s.exiting == hosts[1-from], ended: make(chan struct{})}
			if flows[from] = append(flows[from], f); i < 4 && !f.silent {
				f.addMapping(t)
			}
			require.NoError(t, f.from.SetDeadline(time.Now().Add(time.Hour)))
		}
	}
	if !d.oneIn(5) {
		s.delay = d.span(13)
	}
	s.link().SetDelay(s.delay)

	var running sync.WaitGroup
	for from, host := range hosts {
		kernelOf(host).Intercept(func(command uverbs.Command) error {
			if command == uverbs.CmdModifyQP {
				s.cue()
			}
			return nil
		})
		own := d.fork()
		running.Go(func() {
			if s.runEnds(own, flows[from], flows[1-from]) && host == s.exiting {
				host.Kill()
			}
		})
	}
	tcps := d.fork()
	running.Go(func() { s.cutTCP(tcps) })
	synctest.Wait()
	s.cutRDMA(d)
	running.Wait()
	_ = l.Close() // a killed host has done that
	s.requireNothingLeft(t)
	return s
}

func (s *cutSchedule) cue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil || time.Now().Equal(s.cuedAt) {
		return
	}
	close(s.next)
	s.next, s.cuedAt = nil, time.Now()
	if s.cuesLeft--; s.cuesLeft > 0 {
		s.next = make(chan struct{})
	}
}

func (s *cutSchedule) nextCue() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.next
}

func (s *cutSchedule) onEachCue(act func()) {
	for next := s.nextCue(); next != nil; next = s.nextCue() {
		<-next
		act()
	}
}

// hesitate takes about as long as a step or two of a move.
func (s *cutSchedule) hesitate(d dice) {
	if d.oneIn(2) {
		time.Sleep(time.Duration(d.Int64N(int64(4*s.delay + 1))))
	}
}

func (s *cutSchedule) cutRDMA(d dice) {
	for s.nextCue() != nil {
		from, to := s.client, s.server
		if d.oneIn(2) {
			from, to = to, from
		}
		// A new queue pair's proof takes 4 KiB.
		loss := emulator.Loss{FromByte: uint64(d.IntN(2)*4096 + d.size(15))}
		if d.oneIn(4) {
			loss = emulator.Loss{FromRequest: uint64(d.size(5))}
		}
		reached := lose(from, to, loss)
		for tries := 0; len(reached) == 0 && tries < 4; tries++ {
			s.cue()
			for i := 0; i < 8 && len(reached) == 0; i++ {
				time.Sleep(s.delay + time.Microsecond<<(3*i))
			}
		}
		addAgain := func() {}
		switch d.IntN(8) {
		case 0:
			host := cmp.Or(s.exiting, to) // the other's could take bytes with it that nobody can send again
			addAgain = kernelOf(host).RemoveDevice(host.Addr())
		case 1, 2, 3:
			lose(to, from, emulator.Loss{All: true})
		}
		if time.Sleep(d.span(22)); !d.oneIn(5) {
			time.Sleep(600 * time.Millisecond) // which is a stall
		}
		addAgain()
		lose(from, to, emulator.Loss{})
		lose(to, from, emulator.Loss{})
		if !d.oneIn(3) { // or else the next cut meets the way back
			time.Sleep(time.Duration(d.Int64N(int64(20 * time.Second))))
		}
	}
}

func (s *cutSchedule) cutTCP(d dice) {
	s.onEachCue(func() {
		if d.oneIn(2) {
			return
		}
		reached, restore := tcpOf(s.client).CutFromByte(s.server.Addr(), d.size(14))
		defer restore()
		select {
		case <-reached:
			s.tcpCuts++
			time.Sleep(d.span(22))
		case <-time.After(2 * time.Second):
		}
	})
}

// runEnds drives one host's connections, and reports whether each Close has vouched for its bytes.
func (s *cutSchedule) runEnds(d dice, outbound, inbound []*placingFlow) (vouched bool) {
	var (
		ends        sync.WaitGroup
		unconfirmed atomic.Bool
	)
	for i, out := range outbound {
		in, own := inbound[i], d.fork()
		go func() {
			defer close(in.ended)
			assert.NoError(s.t, in.read(), "stream %d", i)
		}()
		ends.Go(func() {
			if err := s.write(own, out, len(outbound)); err != nil {
				s.t.Errorf("stream %d: %v", i, err)
			}
			<-in.ended
			if err := out.from.Close(); err != nil {
				unconfirmed.Store(true)
				assert.ErrorIs(s.t, err, syscall.ETIMEDOUT)
			}
		})
	}
	ends.Wait()
	return !unconfirmed.Load()
}

func (s *cutSchedule) write(d dice, f *placingFlow, among int) (err error) {
	if steps := f.steps(); !f.silent {
		s.onEachCue(func() {
			if d.IntN(among) >= 4 {
				return
			}
			for left := d.size(3); left > 0 && err == nil; left-- {
				placed, at, written := steps.next()
				if s.hesitate(d); len(placed) > 0 {
					_, err = f.from.WriteAt(placed, int64(at))
					s.hesitate(d)
				}
				f.taken.Add(1)
				err = errors.Join(err, failureOf(f.from.Write(written)))
			}
		})
	}
	return errors.Join(err, f.from.CloseWrite())
}

// A placingFlow is one direction of a connection. In each step it may place bytes, and then
// writes some. Both ends know the steps from the seed.
type placingFlow struct {
	from, to *rconn.Conn
	seed     uint64
	silent   bool
	mapped   []byte // may be nil
	taken    atomic.Int64
	ended    chan struct{} // closed when the reader has
}

func (f *placingFlow) addMapping(t *testing.T) {
	m, err := f.to.Map(0, 64<<10)
	require.NoError(t, err)
	f.mapped = m.Bytes()
	write(t, f.to, farewell)
	requireRead(t, f.from, farewell)
}

type flowSteps struct {
	dice
	at, end int // of the part of the mapping that is unused
}

func (f *placingFlow) steps() *flowSteps {
	return &flowSteps{dice: dice{rand.New(rand.NewPCG(f.seed, 0))}, end: len(f.mapped)}
}

func (s *flowSteps) next() (placed []byte, at int, written []byte) {
	if at = s.at; s.oneIn(2) {
		placed = scheduleNoise()[s.IntN(1000):][:min(s.size(14), s.end-at)]
	}
	s.at += len(placed)
	return placed, at, scheduleNoise()[s.IntN(1000):][:s.size(16)]
}

// read clears what was placed, so that it would show if that were placed again.
func (f *placingFlow) read() error {
	var got []byte
	for step, steps := int64(0), f.steps(); ; step++ {
		placed, at, written := steps.next()
		got = append(got[:0], make([]byte, len(written))...)
		switch _, err := io.ReadFull(f.to, got); {
		case errors.Is(err, io.EOF) && step == f.taken.Load():
			if bytes.Count(f.mapped, []byte{0}) != len(f.mapped) {
				return errors.New("bytes were placed twice, or in the wrong place")
			}
			return nil
		case err != nil:
			return fmt.Errorf("step %d of %d: %w", step, f.taken.Load(), err)
		case !bytes.Equal(written, got):
			return fmt.Errorf("step %d has the wrong bytes", step)
		case !bytes.Equal(placed, f.mapped[at:][:len(placed)]):
			return fmt.Errorf("the bytes of step %d have not been placed", step)
		}
		clear(f.mapped[at:][:len(placed)])
	}
}
