package control_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// A dialler is a prover, and what it has handed over.
type dialler struct {
	*control.Prover
	proven, plain chan net.Conn
	dials         chan struct{}
}

type adjustment func(*control.ProverOptions)

func withoutFallback(options *control.ProverOptions) { options.Plain = nil }

func (r *rig) dialler(adjustments ...adjustment) dialler {
	d := dialler{proven: make(chan net.Conn, 2), plain: make(chan net.Conn, 2), dials: make(chan struct{}, 16)}
	options := control.ProverOptions{
		Dial: func(ctx context.Context, bound func(uint16) error) (net.Conn, error) {
			d.dials <- struct{}{}
			return r.client.Dial(ctx, "tcp", server.String(), transport.TCPDialOptions{Bound: bound, KeepAlive: transport.KeepAlive{Off: true}})
		},
		Claim:  func() error { return nil },
		Proven: func(conn net.Conn) { d.proven <- conn },
		Plain:  func(conn net.Conn, _ error) { d.plain <- conn },
	}
	for _, adjust := range adjustments {
		adjust(&options)
	}
	d.Prover = control.NewProver(ends, options)
	return d
}

// join has a verifier answer the dialler. It calls sending on the goroutine of each note's sender.
func (r *rig) join(d dialler, sending func(kind byte)) *control.Verifier {
	return r.joinTo(r.port.NewVerifier(ends, func(net.Conn) {}), d, sending)
}

func (r *rig) joinTo(v *control.Verifier, d dialler, sending func(kind byte)) *control.Verifier {
	for from, to := range map[gate]gate{d: v, v: d} {
		from.Bind(func(note []byte) {
			sending(note[0])
			assert.NoError(r, to.Receive(note))
		})
	}
	return v
}

func (r *rig) provenPair() (dialler, *control.Verifier) {
	d := r.dialler()
	v := r.join(d, func(byte) {})
	require.NoError(r, d.Prove(r.Context()))
	return d, v
}

// A rawListener faces a prover that is at its first proof. Its TCP server is a plain one.
type rawListener struct {
	rawPeer
	dialler dialler
	result  chan error
}

func (r *rig) rawListener(ctx context.Context, adjustments ...adjustment) rawListener {
	l := rawListener{dialler: r.dialler(adjustments...), result: make(chan error, 1)}
	l.rawPeer = r.rawPeerOf(l.dialler)
	go func() { l.result <- l.dialler.Prove(ctx) }()
	l.hear(expect)
	return l
}

func (l rawListener) letConnect() {
	l.say(expecting)
	l.hear(connected)
}

func (l rawListener) requireFails(why error, after time.Duration) {
	l.Helper()
	require.Equal(l, after, timed(func() { require.ErrorIs(l, <-l.result, why) }))
	require.Empty(l, l.dialler.proven)
}

func TestProverSendsTheDocumentedGreeting(t *testing.T) {
	onRig(t, func(r *rig) {
		l := r.rawListener(r.Context())
		time.Sleep(time.Second)
		require.Empty(r, r.accepted, "it may not connect yet")
		l.letConnect()
		l.say(append([]byte{holding}, someToken...)...)
		got := make([]byte, 40)
		_, err := io.ReadFull(<-r.accepted, got)
		require.NoError(r, err)
		secret := got[8:24]
		require.Equal(r, greeting(secret, someToken), got)
		l.say(append([]byte{proof}, secret...)...)
		require.NoError(r, <-l.result)
		require.Len(r, l.dialler.proven, 1)
	})
}

func TestConnectionIsPlainTCPUntilTheGreeting(t *testing.T) {
	for name, c := range map[string]struct {
		event func(l rawListener, leave func())
		why   error
		after time.Duration
	}{
		"unseen":      {func(l rawListener, _ func()) { l.say(unseen) }, control.ErrUnseen, 0},
		"silence":     {func(rawListener, func()) {}, syscall.ETIMEDOUT, greetLimit},
		"hang-up":     {func(l rawListener, _ func()) { l.dialler.Close() }, syscall.ECONNREFUSED, 0},
		"cancelled":   {func(_ rawListener, leave func()) { leave() }, context.Canceled, 0},
		"out of turn": {func(l rawListener, _ func()) { l.say(append([]byte{proof}, someToken...)...) }, syscall.EPROTO, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				ctx, leave := context.WithCancel(r.Context())
				defer leave()
				l := r.rawListener(ctx)
				l.letConnect()
				c.event(l, leave)
				l.requireFails(c.why, c.after)
				l.hear(withdrawn)
				r.requirePlain(<-l.dialler.plain, nil, 0)
			})
		})
	}
}

func TestConnectionIsResetIfTheSecretDoesNotComeBack(t *testing.T) {
	for name, c := range map[string]struct {
		event func(rawListener)
		why   error
		after time.Duration
	}{
		"guessed": {func(l rawListener) { l.say(append([]byte{proof}, someToken...)...) }, syscall.EPROTO, 0},
		"unseen":  {func(l rawListener) { l.say(unseen) }, control.ErrUnseen, 0},
		"silence": {func(rawListener) {}, syscall.ETIMEDOUT, echoLimit},
		"hang-up": {func(l rawListener) { l.dialler.Close() }, syscall.ECONNREFUSED, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				l := r.rawListener(r.Context())
				l.letConnect()
				l.say(append([]byte{holding}, someToken...)...)
				c.event(l)
				l.requireFails(c.why, c.after)
				require.Empty(r, l.dialler.plain)
				_, err := io.ReadAll(<-r.accepted)
				require.ErrorIs(r, err, syscall.ECONNRESET)
			})
		})
	}
}

func TestListenerThatIsStoppedDoesNotKeepTheDialFromTCP(t *testing.T) {
	onRig(t, func(r *rig) {
		r.rawListener(r.Context()).requireFails(syscall.ETIMEDOUT, greetLimit)
		r.rawListener(r.Context(), withoutFallback).requireFails(syscall.ETIMEDOUT, stepLimit)
	})
}

func TestListenersBadNotes(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.dialler()
		for _, note := range [][]byte{{0}, {withdrawn + 1}, {holding}, {expecting, 0}} {
			require.ErrorIs(r, d.Receive(note), syscall.EPROTO)
		}
		require.NoError(r, errors.Join(d.Receive([]byte{unseen}), d.Receive([]byte{unseen})))
		require.ErrorIs(r, d.Receive([]byte{unseen}), syscall.EPROTO, "no more are kept")
	})
}

func TestDialThatMayNotClaimDoesNotConnect(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.dialler(func(o *control.ProverOptions) { o.Claim = func() error { return context.Canceled } })
		require.ErrorIs(r, d.Prove(r.Context()), context.Canceled)
		require.Empty(r, d.dials)
	})
}

func TestFirewallEndsTheProofSoon(t *testing.T) {
	for verdict, c := range map[tcp.Verdict]struct {
		why   error
		after time.Duration
	}{tcp.Reject: {syscall.ECONNREFUSED, 0}, tcp.Drop: {syscall.ETIMEDOUT, greetLimit}} {
		onRig(t, func(r *rig) {
			r.server.Filter(server.Port(), verdict)
			d := r.dialler()
			v := r.join(d, func(byte) {})
			var err error
			require.Equal(r, c.after, timed(func() { err = d.Prove(r.Context()) }))
			require.ErrorAs(r, err, new(*control.DialError))
			require.ErrorIs(r, err, c.why)
			require.NotErrorIs(r, err, context.Canceled, "the dials that share the handshake would try one by one")
			require.False(r, v.Admits(false))
			require.False(r, r.wanted())
		})
	}
}

// Whichever end is stopped, where and for however long, Accept gets no byte of ours, and
// gets the connection just if the dial has it.
func TestProcessThatIsStoppedDuringTheProof(t *testing.T) {
	for _, step := range []byte{expect, expecting, connected, holding, proof} {
		for pause := 700 * time.Millisecond; pause < 8*time.Second; pause += 700 * time.Millisecond {
			onRig(t, func(r *rig) {
				d := r.dialler()
				v := r.join(d, func(kind byte) {
					if kind == step {
						time.Sleep(pause)
					}
				})
				err := d.Prove(r.Context())
				if pause < greetLimit {
					require.NoError(r, err)
				}
				if time.Sleep(time.Minute); err == nil {
					require.True(r, v.Admits(false))
				} else if len(d.plain) > 0 {
					r.requirePlain(<-d.plain, nil, 0)
				}
			})
		}
	}
}

func TestGreetingThatTCPHoldsUpIsNotSentAgain(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.dialler()
		r.join(d, func(kind byte) {
			if kind == holding {
				r.cutTCP(true)
			}
		})
		require.ErrorIs(r, d.Prove(r.Context()), syscall.ETIMEDOUT)
		time.Sleep(holdLimit)
		r.cutTCP(false)
		conn := <-r.accepted
		require.NoError(r, conn.SetReadDeadline(time.Now().Add(time.Minute)))
		got, err := io.ReadAll(conn)
		require.Error(r, err)
		require.Empty(r, got)
	})
}

func TestProofIsRenewedOffTheDialsPath(t *testing.T) {
	onRig(t, func(r *rig) {
		d := r.dialler()
		v := r.join(d, func(byte) { time.Sleep(time.Millisecond) })
		require.NoError(r, d.Prove(r.Context()))
		pass := func() { require.NoError(r, d.Pass(r.Context())) }
		for range 100 {
			time.Sleep(time.Second)
			require.Zero(r, timed(pass))
			require.Zero(r, timed(pass))
			require.True(r, v.Admits(false))
		}
		require.Len(r, d.dials, 4)

		time.Sleep(5 * time.Minute)
		require.Len(r, d.dials, 4, "only dials renew it")
		require.NotZero(r, timed(pass))
		require.True(r, v.Admits(false))
		require.Len(r, d.proven, 1)
	})
}

func TestRenewalThatFailsIsFinal(t *testing.T) {
	onRig(t, func(r *rig) {
		d, _ := r.provenPair()
		r.server.Filter(server.Port(), tcp.Drop)
		time.Sleep(30 * time.Second)
		require.NoError(r, d.Pass(r.Context()))
		time.Sleep(greetLimit)
		synctest.Wait()
		r.server.Filter(server.Port(), tcp.Allow)
		for range 2 {
			require.ErrorIs(r, d.Pass(r.Context()), syscall.ETIMEDOUT)
			time.Sleep(time.Minute)
		}
		require.Len(r, d.dials, 2)
	})
}

func TestDialMayLeaveARenewalToOthers(t *testing.T) {
	onRig(t, func(r *rig) {
		d, _ := r.provenPair()
		time.Sleep(time.Minute)
		r.server.Filter(server.Port(), tcp.Drop)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second/2)
		defer cancel()
		require.ErrorIs(r, d.Pass(ctx), context.DeadlineExceeded)
		r.server.Filter(server.Port(), tcp.Allow)
		require.NoError(r, d.Pass(r.Context()))
	})
}

// The holder of the RDMA port passes all notes on, over a queue pair of its own.
func TestProofCannotBeRelayedToAnotherQueuePair(t *testing.T) {
	for name, relay := range map[string]control.Ends{
		"dialler's port":     {Dialler: netip.AddrPortFrom(queuePair.Addr(), 7001), Listener: server},
		"listener's port":    {Dialler: queuePair, Listener: netip.AddrPortFrom(server.Addr(), 8080)},
		"listener's address": {Dialler: queuePair, Listener: netip.AddrPortFrom(server.Addr().Next(), server.Port())},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				d := r.dialler()
				v := r.joinTo(r.port.NewVerifier(relay, func(net.Conn) { t.Error("it has been proven") }), d, func(byte) {})
				require.ErrorIs(r, d.Prove(r.Context()), control.ErrUnseen)
				require.False(r, v.Admits(false))
				require.NoError(r, (<-r.accepted).Close())
			})
		})
	}
}

func TestReplaceGivesBothEndsTheSameNewConnection(t *testing.T) {
	onRig(t, func(r *rig) {
		d, verified := r.dialler(), make(chan net.Conn, 2)
		r.joinTo(r.port.NewVerifier(ends, func(conn net.Conn) { verified <- conn }), d, func(byte) { time.Sleep(time.Millisecond) })
		require.NoError(r, d.Prove(r.Context()))
		<-d.proven
		<-verified

		time.Sleep(30 * time.Second)
		require.NoError(r, d.Pass(r.Context())) // begins a renewal, whose connection is not kept
		d.Replace()
		r.write(<-d.proven, []byte("x"))
		got := make([]byte, 2)
		n, err := (<-verified).Read(got)
		require.NoError(r, err)
		require.Equal(r, "x", string(got[:n]))
		require.Len(r, d.dials, 3)
	})
}

func TestReplaceThatIsRefusedIsFinal(t *testing.T) {
	onRig(t, func(r *rig) {
		d, _ := r.provenPair()
		r.server.Filter(server.Port(), tcp.Reject)
		d.Replace()
		time.Sleep(time.Second)
		r.server.Filter(server.Port(), tcp.Allow)
		d.Replace()
		require.ErrorIs(r, d.Pass(r.Context()), syscall.ECONNREFUSED, "though the proof is fresh")
		require.Len(r, d.dials, 2)
		require.Len(r, d.proven, 1)
	})
}
