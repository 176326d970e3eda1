package rdma

import (
	"bytes"
	"math"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// A misdeed is what a rogue does, and what the victim's error must say of it.
type misdeed struct {
	do    func(rogue)
	cause string
}

func onQP(records ...[]byte) func(rogue) { return func(r rogue) { r.send(records...) } }

func onTCP(records ...[]byte) func(rogue) {
	return func(r rogue) {
		r.moveToTCP()
		r.send(records...)
	}
}

// requireEndsAlone has a second trunk between the same two machines stand by.
func (m misdeed) requireEndsAlone(r *rig, victim, other side) {
	near, far := r.connect()
	victim.say(other, noise(20<<10)) // enough to be confirmed in part
	settle()
	m.do(other.turnOn(victim))
	require.NoError(r, victim.SetReadDeadline(time.Now().Add(time.Second)))
	_, err := victim.Read(make([]byte, 1))
	require.ErrorIs(r, err, syscall.EPROTO)
	require.ErrorContains(r, err, m.cause)

	near.say(far, []byte("ping"))
	far.say(near, []byte("pong"))
	require.NoError(r, near.OnTCP())
}

var someTicket = bytes.Repeat([]byte{1}, len(rsocket.Ticket{}))

func TestBadRecordsEndOnlyTheirTrunk(t *testing.T) {
	farAhead := recordOf(recordSpill, slices.Concat([]byte{1, 7: 0}, make([]byte, 64<<10))...)
	for name, m := range map[string]misdeed{
		"offset too high":   {func(r rogue) { r.send(resumeAt(r.stop() + 1)) }, "bytes were sent"},
		"offset that wraps": {func(r rogue) { r.stop(); r.send(resumeAt(math.MaxUint64)) }, "bytes were sent"},
		"offset too low":    {func(r rogue) { r.stop(); r.send(resumeAt(1)) }, "before what it had confirmed"},

		"kind 0":       {onQP(recordOf(0)), "unknown kind 0"},
		"unknown kind": {onQP(recordOf(recordSwitch + 1)), "unknown kind 11"},
		"empty data":   {onTCP(recordOf(recordData)), "data with 0 bytes"},
		"long data":    {onTCP([]byte{recordData, 0xff, 0xff, 0xff}), "data with 16777215 bytes"},
		"short resume": {func(r rogue) { r.stop(); r.send(recordOf(recordResume, 1)) }, "resume with 1 bytes"},
		"long ping":    {onQP(recordOf(recordPing, 1)), "ping with 1 bytes"},

		"data on the QP":     {onQP(recordOf(recordData, 1)), "data out of turn"},
		"data before resume": {func(r rogue) { r.stop(); r.send(recordOf(recordData, 1)) }, "data out of turn"},
		"resume before stop": {onQP(resumeAt(0)), "resume out of turn"},
		"replayed resume":    {func(r rogue) { at := resumeAt(r.stop()); r.send(at, at) }, "resume out of turn"},
		"second stop":        {onQP(recordOf(recordStop), recordOf(recordStop)), "stop out of turn"},
		"spill on TCP":       {onTCP(farAhead), "spill out of turn"},
		"seek on the QP":     {onQP(recordOf(recordSeek)), "seek out of turn"},
		"switch on the QP":   {onQP(recordOf(recordSwitch, someTicket...)), "switch out of turn"},
		"guessed switch":     {onTCP(recordOf(recordSwitch, someTicket...)), "switch"},
		"switch to zero":     {onTCP(recordOf(recordSwitch, make([]byte, len(someTicket))...)), "switch"},
		"unasked offer":      {onTCP(recordOf(recordOffer, someTicket...)), "offer out of turn"},

		"endless spill": {func(r rogue) {
			for i := range byte(17) {
				record := slices.Clone(farAhead)
				record[recordHeader+5] = i
				r.send(record)
			}
		}, "ahead of its queue pair"},
		"flood of pings": {func(r rogue) { r.flood(recordPing) }, "does not read the answers"},
		"stays in the move": {func(r rogue) {
			r.stop()
			r.answerPings()
		}, "confirmed nothing"},
	} {
		t.Run(name, func(t *testing.T) { eachWay(t, withTCP, m.requireEndsAlone) })
	}
}

// flood stands for a peer whose socket is full. It asks slowly enough for each to be answered.
func (r rogue) flood(kind byte) {
	_, release := r.victim.control.hold(kind + 1)
	defer release()
	for range 20 {
		_, _ = r.conn.Write(recordOf(kind)) // the victim hangs up before the last
		time.Sleep(time.Millisecond)
	}
}

// answerPings returns when the victim hangs up.
func (r rogue) answerPings() {
	begun := time.Now()
	for kind, _, err := r.next(); err == nil; kind, _, err = r.next() {
		require.Equal(r, recordPing, kind)
		r.send(recordOf(recordPong))
	}
	require.InDelta(r, 2*time.Minute, time.Since(begun), float64(15*time.Second))
}

func TestPeerThatAnswersPingsAndReturnsNoCredits(t *testing.T) {
	options := withTCP
	options.KeepAlive.Off = true // or the stopped end would miss its probe's completion
	eachWay(t, options, func(r *rig, victim, other side) {
		misdeed{func(r rogue) {
			defer other.stop()()
			go victim.Write(noise(1 << 20)) //nolint:errcheck // Read gives the same error
			r.answerPings()
		}, "confirmed nothing"}.requireEndsAlone(r, victim, other)
	})
}

func TestBadDiallersEndOnlyTheirTrunk(t *testing.T) {
	for name, m := range map[string]misdeed{
		"flood of seeks": {func(r rogue) { r.moveToTCP(); r.flood(recordSeek) }, "does not read the answers"},
		"joined":         {onTCP(recordOf(recordJoined, make([]byte, len(someTicket)+18)...)), "joined out of turn"},
		"switch with no QP": {func(r rogue) {
			r.moveToTCP()
			ticket := r.seek()
			r.send(recordOf(recordSwitch, ticket[:]...))
		}, "has not been proved"},
		"switch to an earlier QP": {func(r rogue) {
			r.moveToTCP()
			earlier := r.seek()
			r.join(earlier)
			r.join(r.seek())
			r.send(recordOf(recordSwitch, earlier[:]...))
		}, "has not been proved"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, withTCP, func(r *rig) {
				dialler, listener := r.connect()
				m.requireEndsAlone(r, listener, dialler)
			})
		})
	}
}

func TestBadListenersEndOnlyTheirTrunk(t *testing.T) {
	offering := func(body []byte) func(rogue) {
		return func(r rogue) {
			r.moveToTCP()
			r.hear(recordSeek)
			r.send(recordOf(recordOffer, body...))
		}
	}
	for name, m := range map[string]misdeed{
		"seek":            {onTCP(recordOf(recordSeek)), "seek out of turn"},
		"half a ticket":   {offering(someTicket[:4]), "offer with 4 bytes"},
		"half an address": {offering(slices.Concat(someTicket, make([]byte, 8))), "no ticket and addresses"},
		"flood of joined": {onTCP(bytes.Repeat(recordOf(recordJoined, make([]byte, len(someTicket)+18)...), 3)), "joined out of turn"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, withTCP, func(r *rig) {
				dialler, listener := r.connect()
				m.requireEndsAlone(r, dialler, listener)
			})
		})
	}
}

// A refused record has already moved the hand-over on, so no call may get in after it.
func TestTrunkEndsAtABadRecordThoughItsSocketIsSlowToClose(t *testing.T) {
	eachWay(t, withTCP, func(r *rig, victim, other side) {
		peer := other.turnOn(victim)
		peer.moveToTCP()
		slow := func() { time.Sleep(time.Minute) }
		victim.control.beforeClose.Store(&slow)
		victim.control.lostAcks.Store(true)
		settle()
		victim.write([]byte("x"))
		peer.send(recordOf(recordSwitch, someTicket...))
		settle()
		require.ErrorIs(r, victim.Close(), syscall.EPROTO)
	})
}

func (r rogue) seek() rsocket.Ticket {
	r.send(recordOf(recordSeek))
	return rsocket.Ticket(r.hear(recordOffer))
}

func (r rogue) join(ticket rsocket.Ticket) {
	_, err := r.redeem(ticket)
	require.NoError(r, err)
	r.hear(recordJoined)
}

// redeem asks for a QP, as any process on the client's machine could.
func (r *rig) redeem(ticket rsocket.Ticket) (qpstream.Raw, error) {
	d := &dial{Attempt: transport.SoleAttempt, host: r.client.rdma, remote: serverAddress, resuming: resumption{ticket, new(sync.Mutex)}}
	s, _, err := d.request(r.over)
	if err != nil {
		return qpstream.Raw{}, err
	}
	return s.StartRaw(0, false), nil
}

func (r *rig) requireRefused(ticket rsocket.Ticket) {
	r.Helper()
	before := r.server.Usage()
	_, err := r.redeem(ticket)
	require.ErrorIs(r, err, syscall.ECONNREFUSED)
	require.ErrorIs(r, <-r.refused, resume.ErrBadTicket)
	require.LessOrEqual(r, r.server.Usage().PinnedBytes, before.PinnedBytes)
}

func TestTicketIsGoodOnceAndUntilTheNext(t *testing.T) {
	onRig(t, withTCP, func(r *rig) {
		dialler, listener := r.connect()
		peer := dialler.turnOn(listener)
		peer.moveToTCP()
		earlier, ticket := peer.seek(), peer.seek()
		r.requireRefused(rsocket.Ticket(someTicket))
		r.requireRefused(earlier)
		peer.join(ticket)
		r.requireRefused(ticket)

		ticket = peer.seek() // so the trunk has outlived those
		require.NoError(r, peer.conn.Close())
		settle()
		r.requireRefused(ticket)
	})
}

func TestStolenTicketGetsNoByteInOrOut(t *testing.T) {
	onRig(t, withTCP, func(r *rig) {
		dialler, listener := r.connect()
		offered, release := listener.control.hold(recordOffer)
		dialler.moveToTCP(listener)
		thief, err := r.redeem(rsocket.Ticket(<-offered))
		require.NoError(r, err)
		thief.Mutex().Lock()
		require.True(r, thief.Write(nil, bytes.Repeat([]byte{0xff}, 64)))
		thief.Flush(true)
		thief.Mutex().Unlock()
		release()

		for range 15 {
			time.Sleep(time.Second)
			dialler.say(listener, []byte("ping"))
			listener.say(dialler, []byte("pong"))
		}
		require.ErrorIs(r, <-r.refused, resume.ErrBadTicket)
		require.NoError(r, dialler.OnTCP())
		thief.Mutex().Lock()
		defer thief.Mutex().Unlock()
		require.False(r, thief.Working())
		require.Zero(r, thief.Buffered())
	})
}

// Whoever holds the RDMA port could pass the ticket on, and stay in the middle.
func TestDiallerStaysOffAQPThatTheListenerDoesNotHave(t *testing.T) {
	onRig(t, withTCP, func(r *rig) {
		dialler, listener := r.connect()
		changed := make(chan struct{}, 64)
		otherPort := func(kind byte, body []byte) {
			if kind == recordJoined {
				body[len(body)-1]++
				changed <- struct{}{}
			}
		}
		listener.control.before.Store(&otherPort)
		dialler.moveToTCP(listener)
		time.Sleep(time.Minute)
		require.NotEmpty(r, changed)
		require.Error(r, dialler.OnTCP())
		dialler.say(listener, []byte("ping"))
	})
}
