package control_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
)

// A rawDialler faces a verifier.
type rawDialler struct {
	rawPeer
	rig      *rig
	verifier *control.Verifier
	proven   chan net.Conn
}

func (r *rig) rawDialler() rawDialler {
	d := rawDialler{rig: r, proven: make(chan net.Conn, 2)}
	d.verifier = r.port.NewVerifier(ends, func(conn net.Conn) { d.proven <- conn })
	d.rawPeer = r.rawPeerOf(d.verifier)
	return d
}

func (d rawDialler) name(port uint16) {
	d.say(expectPort(port)...)
	d.hear(expecting)
}

// connect goes as far as the greeting.
func (d rawDialler) connect(port uint16) (_ net.Conn, nonce []byte) {
	d.name(port)
	conn := d.rig.dialFrom(d.rig.client, port)
	d.say(connected)
	return conn, d.hear(holding)
}

func (d rawDialler) greet(conn net.Conn, nonce []byte) {
	d.Helper()
	d.rig.write(conn, greeting(someToken, nonce))
	require.Equal(d, someToken, d.hear(proof))
}

// requireShutOut also requires that the dialler gets no second try.
func (d rawDialler) requireShutOut(why error) {
	d.Helper()
	d.hear(unseen)
	require.ErrorIs(d, d.verifier.AwaitFirst(d.Context()), why)
	require.False(d, d.verifier.Admits(false))
	require.Empty(d, d.proven)
	require.ErrorIs(d, d.verifier.Receive(expectPort(1)), syscall.EPROTO)
}

func TestProofAdmitsForSeventySeconds(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		conn, nonce := d.connect(1000)
		require.False(r, d.verifier.Admits(false))
		for _, b := range append(greeting(someToken, nonce), 'x') {
			r.write(conn, []byte{b})
			time.Sleep(time.Millisecond / 2)
		}
		require.Equal(r, someToken, d.hear(proof))
		require.NoError(r, d.verifier.AwaitFirst(r.Context()))
		require.NoError(r, conn.Close())
		rest, err := io.ReadAll(<-d.proven)
		require.NoError(r, err)
		require.Equal(r, "x", string(rest))

		time.Sleep(69 * time.Second)
		require.True(r, d.verifier.Admits(false))
		time.Sleep(time.Second)
		require.False(r, d.verifier.Admits(false))

		conn, nonce = d.connect(1001)
		d.greet(conn, nonce)
		require.True(r, d.verifier.Admits(false))
		require.Empty(r, d.proven)
		_, err = conn.Read(make([]byte, 1))
		require.Same(r, io.EOF, err)
	})
}

func TestOwnPortIsOneThatTCPHasSeen(t *testing.T) {
	onRig(t, func(r *rig) {
		for _, port := range []uint16{queuePair.Port(), 1000} {
			d := r.rawDialler()
			d.greet(d.connect(port))
			require.Equal(r, port == queuePair.Port(), d.verifier.Admits(true))
		}
	})
}

func TestGreetingMayOvertakeTheDiallersNote(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		d.name(1000)
		d.greet(r.dialFrom(r.client, 1000), d.hear(holding))
		d.say(connected)
		d.greet(d.connect(1001))
	})
}

func TestWrongGreetingProvesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		bytes func(nonce, earlier []byte) []byte
		held  time.Duration
	}{
		"guessed":  {func(_, _ []byte) []byte { return greeting(someToken, someToken) }, 0},
		"replayed": {func(_, earlier []byte) []byte { return greeting(someToken, earlier) }, 0},
		"no magic": {func(nonce, _ []byte) []byte { return append([]byte{1}, greeting(someToken, nonce)[1:]...) }, 0},
		"short":    {func(nonce, _ []byte) []byte { return greeting(someToken, nonce)[:39] }, holdLimit},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				honest, d := r.rawDialler(), r.rawDialler()
				conn, earlier := honest.connect(1000)
				honest.greet(conn, earlier)
				conn, nonce := d.connect(1001)
				r.write(conn, c.bytes(nonce, earlier))
				r.requirePlain(conn, c.bytes(nonce, earlier), c.held)
				d.requireShutOut(control.ErrUnseen)
			})
		})
	}
}

func TestPlainClientWhosePortIsNamedComesThroughUntouched(t *testing.T) {
	for written, held := range map[string]time.Duration{"G": 0, "\x00\x00": 0, "": holdLimit} {
		for _, saysConnected := range []bool{false, true} {
			t.Run(fmt.Sprintf("%q %t", written, saysConnected), func(t *testing.T) {
				onRig(t, func(r *rig) {
					d := r.rawDialler()
					d.name(1000)
					victim := r.dialFrom(r.client, 1000)
					if saysConnected {
						d.say(connected)
					}
					r.write(victim, []byte(written))
					r.requirePlain(victim, []byte(written), held)
					d.hear(holding)
					d.requireShutOut(control.ErrUnseen)
				})
			})
		}
	}
}

func TestOnlyALaterConnectionFromTheDiallersAddressCanBeNamed(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		earlier := r.dialFrom(r.client, 1000)
		d.name(1000)
		require.True(r, r.wanted())
		r.requirePlain(earlier, nil, 0)
		r.requirePlain(r.dialFrom(r.client, 1001), nil, 0)
		r.requirePlain(r.dialFrom(r.addHost(netip.MustParseAddr("192.0.2.3")), 1000), nil, 0)
		d.say(connected)
		require.Equal(r, acceptLag, timed(func() { d.requireShutOut(control.ErrUnseen) }))
	})
}

func TestPortThatAnotherDiallerHasNamedStaysItsOwn(t *testing.T) {
	onRig(t, func(r *rig) {
		first, second := r.rawDialler(), r.rawDialler()
		first.name(1000)
		second.say(expectPort(1000)...)
		second.requireShutOut(control.ErrUnseen)
		first.greet(r.dialFrom(r.client, 1000), first.hear(holding))
	})
}

func TestDiallersNotesOutOfTurn(t *testing.T) {
	named := expectPort(1000)
	for name, notes := range map[string][][]byte{
		"unknown kind":           {{replace + 1}},
		"replace first":          {{replace, 3, 232}},
		"replace during a proof": {named, {connected}, {replace, 3, 233}},
		"kind 0":                 {{0}},
		"short":                  {{expect, 1}},
		"long":                   {named, {connected, 0}},
		"the listener's":         {append([]byte{proof}, someToken...)},
		"connected first":        {{connected}},
		"withdrawn first":        {{withdrawn}},
		"expect twice":           {named, named},
		"expect during a proof":  {named, {connected}, named},
		"connected twice":        {named, {connected}, {connected}},
		"withdrawn twice":        {named, {withdrawn}, {withdrawn}},
		"connected when it left": {named, {withdrawn}, {connected}},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				d, last := r.rawDialler(), len(notes)-1
				for _, note := range notes[:last] {
					d.say(note...)
				}
				require.ErrorIs(r, d.verifier.Receive(notes[last]), syscall.EPROTO)
			})
		})
	}
}

func TestDiallerThatStalls(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		require.ErrorIs(r, d.verifier.AwaitFirst(ctx), context.DeadlineExceeded)

		d = r.rawDialler()
		d.name(1000)
		require.Equal(r, stepLimit, timed(func() { d.requireShutOut(control.ErrUnseen) }))

		d = r.rawDialler()
		conn, _ := d.connect(1001)
		r.requirePlain(conn, nil, holdLimit)
		d.requireShutOut(control.ErrUnseen)
	})
}

func TestDiallerThatWithdrawsIsNotWaitedFor(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		d.name(1000)
		d.say(withdrawn)
		require.False(r, r.wanted())
		d.requireShutOut(syscall.ECONNREFUSED)

		d = r.rawDialler()
		conn, _ := d.connect(1001)
		d.say(withdrawn)
		r.requirePlain(conn, nil, 0)
		d.requireShutOut(syscall.ECONNREFUSED)
	})
}

func TestGreetingIsKeptFromAccept(t *testing.T) {
	t.Run("the trunk ends under it", func(t *testing.T) {
		onRig(t, func(r *rig) {
			d := r.rawDialler()
			conn, nonce := d.connect(1000)
			d.verifier.Close()
			require.ErrorIs(r, d.verifier.AwaitFirst(r.Context()), syscall.ECONNREFUSED)
			time.Sleep(time.Second)
			d.greet(conn, nonce)
			require.False(r, d.verifier.Admits(false))
		})
	})
	t.Run("the listener is stopped past its limit", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.beforePeek = sync.OnceFunc(func() { time.Sleep(time.Minute) })
			d := r.rawDialler()
			d.greet(d.connect(1000))
		})
	})
}

func TestHeldConnectionThatIsResetIsDropped(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.rawDialler()
		conn, _ := d.connect(1000)
		require.NoError(r, conn.(*tcp.Conn).SetLinger(0))
		require.NoError(r, conn.Close())
		d.requireShutOut(syscall.ECONNREFUSED)
	})
}

func TestClosingListenerHoldsNothing(t *testing.T) {
	onRig(t, func(r *rig) {
		held, waiting := r.rawDialler(), r.rawDialler()
		conn, _ := held.connect(1000)
		waiting.name(1001)
		r.closePort()
		waiting.verifier.Close()
		r.requirePlain(conn, nil, 0)
		require.False(r, r.wanted())
	})
}

// The listener aborts a trunk whose first proof has failed, and with it any stream.
func TestFirstProofEitherCountsOrAdmitsNothing(t *testing.T) {
	onRig(t, func(r *rig) {
		ended, cancel := context.WithCancel(r.Context())
		cancel()

		d := r.rawDialler()
		conn, nonce := d.connect(1000)
		require.ErrorIs(r, d.verifier.AwaitFirst(ended), context.Canceled)
		d.greet(conn, nonce)
		require.False(r, d.verifier.Admits(false))

		d = r.rawDialler()
		d.verifier.Bind(func(note []byte) {
			if d.heard <- note; note[0] == proof {
				time.Sleep(time.Second) // the dialler may open a stream meanwhile
			}
		})
		d.greet(d.connect(1001))
		synctest.Wait()
		require.NoError(r, d.verifier.AwaitFirst(ended))
	})
}
