package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const (
	ms    = time.Millisecond
	never = 1000 * time.Hour

	one, two, three = "192.0.2.1:80", "192.0.2.2:80", "192.0.2.3:80"
	six             = "[2001:db8::1]:80"
)

var errFatal = secure.ErrUntrusted

// A peer is how one address behaves on one transport. Others are silent.
type peer struct {
	preparing   time.Duration // at the dialler
	heardAfter  time.Duration // zero if it says nothing before its answer
	answerAfter time.Duration
	confirming  time.Duration
	err         error
}

type peers map[string]peer

func (p peers) at(address string) peer {
	if found, ok := p[address]; ok {
		return found
	}
	return peer{answerAfter: never}
}

type conn struct {
	net.Conn
	world *world
	name  string
}

func (c conn) Close() error {
	c.world.note(&c.world.discarded, c.name)
	return nil
}

// A fake is a transport that only dials.
type fake struct {
	transport.Transport
	native   bool
	ruledOut error
	lag      time.Duration // before it begins
	dial     func(context.Context, netip.AddrPort, transport.Attempt) (net.Conn, error)
}

func (f *fake) Properties() transport.Properties              { return transport.Properties{Native: f.native} }
func (f *fake) RuleOut(context.Context, netip.AddrPort) error { return f.ruledOut }

func (f *fake) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt, _ transport.DialOptions) (net.Conn, error) {
	time.Sleep(f.lag)
	attempt.Waiting(syscall.ETIMEDOUT)
	return f.dial(ctx, remote, attempt)
}

// A world knows what was asked, and what the servers would have accepted.
type world struct {
	silence Silence

	mu                         sync.Mutex
	asked, accepted, discarded []string
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, new(world))
		time.Sleep(2 * silenceMemory)
	})
}

func (w *world) note(list *[]string, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, name)
}

func (w *world) settled(list *[]string) []string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return *list
}

func sleepUntil(ctx context.Context, end time.Time) error {
	select {
	case <-time.After(time.Until(end)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// handshake listens on for a late answer, as RDMA does.
func (w *world) handshake(over string, all peers) *fake {
	return &fake{dial: func(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt) (net.Conn, error) {
		name, p := over+" "+remote.String(), all.at(remote.String())
		w.note(&w.asked, name)
		prepared := attempt.Preparing()
		time.Sleep(p.preparing)
		prepared()
		late, due := attempt.Asked(), time.Now().Add(p.answerAfter)
		if p.heardAfter > 0 {
			defer time.AfterFunc(p.heardAfter, attempt.Heard).Stop()
		}
		if err := sleepUntil(ctx, due); err != nil && sleepUntil(late, due) != nil {
			return nil, err
		}
		if p.err != nil {
			return nil, p.err
		}
		if err := attempt.Claim(); err != nil {
			return nil, err
		}
		time.Sleep(p.confirming)
		w.note(&w.accepted, name)
		return conn{world: w, name: name}, nil
	}}
}

func (w *world) tcp(all peers) *fake {
	return &fake{native: true, dial: func(ctx context.Context, remote netip.AddrPort, _ transport.Attempt) (net.Conn, error) {
		name, p := "tcp "+remote.String(), all.at(remote.String())
		w.note(&w.asked, name)
		if err := sleepUntil(ctx, time.Now().Add(p.answerAfter)); err != nil {
			return nil, err
		}
		if p.err != nil {
			return nil, fmt.Errorf("%s: %w", name, p.err)
		}
		w.note(&w.accepted, name)
		return conn{world: w, name: name}, nil
	}}
}

type result struct {
	Outcome
	name string
	took time.Duration
}

func (w *world) dial(timeout time.Duration, addresses []string, transports ...transport.Transport) result {
	ctx, cancel := context.WithTimeout(WithSilence(context.Background(), &w.silence), timeout)
	defer cancel()
	var remotes []netip.AddrPort
	for _, address := range addresses {
		remotes = append(remotes, netip.MustParseAddrPort(address))
	}
	begun := time.Now()
	plan := Plan{Transports: transports}
	plan.Network = "tcp"
	r := result{Outcome: plan.dialAny(ctx, remotes)}
	if r.took = time.Since(begun); r.Conn != nil {
		r.name = r.Conn.(conn).name
	}
	return r
}

func (r result) require(t *testing.T, name string, took time.Duration) {
	t.Helper()
	require.Equal(t, name, r.name, r.Failures)
	require.Equal(t, took, r.took)
}

var (
	refusing = peer{err: syscall.ECONNREFUSED}
	justOne  = []string{one}
)

func TestTCPIsReachedWithLittleMoreThanHalfOfAnyDeadline(t *testing.T) {
	for _, timeout := range []time.Duration{ms, 50 * ms, 299 * ms, 700 * ms, 10 * time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			stalling := peers{one: {heardAfter: 1, answerAfter: never}}
			r := w.dial(timeout, justOne, w.handshake("rdma", nil), w.handshake("quic", stalling), w.tcp(peers{one: {answerAfter: timeout / 100 * 55}}))
			require.Equal(t, "tcp "+one, r.name, timeout)
			require.Len(t, r.Failures, 2)
			assert.True(t, r.Failures[0].Pending)
		})
	}
}

func TestPeerThatHasBeenHeardGetsMoreTime(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		quic := w.handshake("quic", peers{one: {heardAfter: ms, answerAfter: time.Second}, two: {heardAfter: ms, answerAfter: never}})
		tcp := w.tcp(peers{one: {}, two: {}})
		w.dial(never, justOne, quic, tcp).require(t, "quic "+one, time.Second)
		w.dial(never, []string{two}, quic, tcp).require(t, "tcp "+two, handshakeLimit)
		w.dial(never, []string{two}, quic, tcp).require(t, "tcp "+two, 0)
	})
}

func TestSilenceIsRememberedByAddressAndPort(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const otherPort = "192.0.2.1:81"
		rdma, tcp := w.handshake("rdma", peers{otherPort: {}}), w.tcp(peers{one: {}, otherPort: {}})
		w.dial(never, justOne, rdma, tcp).require(t, "tcp "+one, transport.AnswerLimit)
		again := w.dial(never, justOne, rdma, tcp)
		again.require(t, "tcp "+one, 0)
		require.ErrorContains(t, again.Failures[0].Err, "an earlier dial")
		w.dial(never, []string{otherPort}, rdma, tcp).require(t, "rdma "+otherPort, 0)

		w.dial(time.Second, justOne, rdma).require(t, "", time.Second) // the last transport always asks
		time.Sleep(silenceMemory)
		w.dial(never, justOne, rdma, tcp).require(t, "tcp "+one, transport.AnswerLimit)
	})
}

func TestRequestThatIsExcusedCondemnsNoPeer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		slow, tcp := w.handshake("rdma", peers{one: {answerAfter: time.Second}}), w.tcp(peers{one: {}})
		excused := &fake{dial: func(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt) (net.Conn, error) {
			attempt.Expecting(func() bool { return true })
			return slow.dial(ctx, remote, attempt)
		}}
		go w.dial(time.Minute, []string{one}, excused, tcp)
		time.Sleep(2 * transport.AnswerLimit)
		w.dial(time.Minute, []string{one}, excused, tcp).require(t, "rdma "+one, time.Second)
	})
}

func TestAttemptThatHasNotBegunIsWaitedFor(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		late, tcp := w.handshake("rdma", peers{one: {}}), w.tcp(peers{one: {}})
		late.lag = time.Second
		w.dial(time.Minute, justOne, late, tcp).require(t, "rdma "+one, time.Second)
		stuck := *late
		stuck.lag = time.Minute
		w.dial(time.Minute, justOne, &stuck, tcp).require(t, "tcp "+one, 34*transport.AnswerLimit)
	})
}

func TestHurriedDialsNeitherCondemnAPeerNorWaitForEver(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma, tcp := w.handshake("rdma", peers{one: {answerAfter: 100 * ms}}), w.tcp(peers{one: {}, two: {}})
		w.dial(50*ms, justOne, rdma, tcp).require(t, "tcp "+one, 20*ms)
		time.Sleep(time.Second)
		w.dial(never, justOne, rdma, tcp).require(t, "rdma "+one, 100*ms)

		w.dial(50*ms, []string{two}, rdma, tcp).require(t, "tcp "+two, 20*ms)
		time.Sleep(transport.AnswerLimit)
		w.dial(50*ms, []string{two}, rdma, tcp).require(t, "tcp "+two, 0)
	})
}

func TestLateAnswerClearsTheNameAndIsNotAccepted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		slow := peers{one: {answerAfter: 400 * ms}}
		rdma := w.handshake("rdma", slow)
		w.dial(never, justOne, rdma, w.tcp(peers{one: {answerAfter: 200 * ms}})).require(t, "tcp "+one, 500*ms)
		require.Equal(t, []string{"tcp " + one}, w.settled(&w.accepted))
		slow[one] = peer{}
		w.dial(never, justOne, rdma, w.tcp(nil)).require(t, "rdma "+one, 0)
	})
}

func TestRequestThatIsOutIsWaitedForWhenTheRestFail(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma, tcp := w.handshake("rdma", peers{one: {answerAfter: 2 * time.Second}}), w.tcp(peers{one: refusing, two: refusing})
		second := make(chan result)
		time.AfterFunc(time.Second, func() { second <- w.dial(never, justOne, rdma, tcp) })
		first := w.dial(never, justOne, rdma, tcp)
		first.require(t, "rdma "+one, 2*time.Second)
		assert.Empty(t, first.Failures)
		(<-second).require(t, "rdma "+one, 2*time.Second)

		for _, wait := range []time.Duration{lateLimit, 0} {
			r := w.dial(never, []string{two}, rdma, tcp)
			r.require(t, "", wait)
			require.ErrorIs(t, r.Failures[1].Err, syscall.ECONNREFUSED)
		}
	})
}

func TestDeadAddressHoldsUpLittle(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma := func() *fake { return w.handshake("rdma", peers{two: {}, three: refusing, six: {}}) }
		w.dial(never, []string{one, two}, rdma()).require(t, "rdma "+two, transport.AnswerLimit)
		w.dial(100*ms, []string{one, two}, rdma()).require(t, "rdma "+two, 50*ms)
		w.dial(never, []string{three, two}, rdma()).require(t, "rdma "+two, 0)
		w.dial(never, []string{one, "192.0.2.9:80", six}, rdma()).require(t, "rdma "+six, transport.AnswerLimit)

		remembering := rdma()
		w.dial(never, []string{one, two}, remembering, w.tcp(nil)).require(t, "rdma "+two, transport.AnswerLimit/2)
		time.Sleep(time.Second)
		w.dial(never, []string{one, two}, remembering, w.tcp(nil)).require(t, "rdma "+two, 0)
	})
}

func TestOnlyOneOfSeveralAnswersIsConfirmed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma := w.handshake("rdma", peers{one: {answerAfter: 200 * ms, confirming: time.Second}, two: {answerAfter: 100 * ms}})
		w.dial(never, []string{one, two}, rdma, w.tcp(peers{one: {}})).require(t, "rdma "+one, 1200*ms)
		assert.Equal(t, []string{"rdma " + one, "rdma " + two}, w.settled(&w.asked))
		assert.Equal(t, []string{"rdma " + one}, w.settled(&w.accepted))
	})
}

func TestDialLeavesACallThatIsStuck(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		r := w.dial(time.Second, justOne, w.handshake("rdma", peers{one: {confirming: time.Minute}}))
		r.require(t, "", time.Second+cleanUpLimit)
		assert.True(t, r.Failures[0].Pending)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"rdma " + one}, w.settled(&w.discarded))
	})
}

func TestFatalErrorEndsTheDial(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		r := w.dial(never, []string{one, two, three}, w.handshake("quic", peers{one: refusing, two: {err: errFatal}, three: {}}), w.tcp(peers{one: {}}))
		r.require(t, "", 0)
		assert.Equal(t, []Failure{{Remote: netip.MustParseAddrPort(two), Err: errFatal}}, r.Failures)
	})
}

func TestTCPWalksAddressesAsPackageNetDoes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tcp := w.tcp(peers{two: {}, three: refusing, six: {}, "[2001:db8::3]:80": refusing})
		w.dial(10*time.Second, []string{one, two}, tcp).require(t, "tcp "+two, 5*time.Second)
		w.dial(3*time.Second, []string{one, two}, tcp).require(t, "tcp "+two, leastShare)
		w.dial(never, []string{one, six}, tcp).require(t, "tcp "+six, familyHeadStart)
		w.dial(never, []string{three, six}, tcp).require(t, "tcp "+six, 0)
		w.dial(never, []string{two, six}, tcp).require(t, "tcp "+two, 0)
		assert.Len(t, w.settled(&w.accepted), 5)

		r := w.dial(never, []string{three, "[2001:db8::3]:80"}, tcp)
		require.EqualError(t, r.Failures[0].Err, "tcp "+three+": "+syscall.ECONNREFUSED.Error())
	})
}

func TestWildcardIsThisHost(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		shm := w.handshake("shm", peers{"127.0.0.1:80": {err: transport.ErrNoListener}, "[::1]:80": {err: syscall.EACCES}})
		require.ErrorIs(t, w.dial(never, []string{"[::]:80"}, shm).Failures[0].Err, syscall.EACCES)
		require.ErrorIs(t, w.dial(never, []string{"0.0.0.0:80"}, shm).Failures[0].Err, transport.ErrNoListener)
	})
}

func TestSilenceIsBounded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma, tcp := w.handshake("rdma", nil), w.tcp(nil)
		tcp.dial = func(context.Context, netip.AddrPort, transport.Attempt) (net.Conn, error) { return conn{}, nil }
		for port := range maxSilent + 10 {
			w.dial(10*ms, []string{fmt.Sprint("192.0.2.1:", port)}, rdma, tcp)
		}
		synctest.Wait()
		require.Len(t, w.silence.on(rdma).peers, maxSilent)
		w.silence.Stop()
		synctest.Wait()
		require.Empty(t, w.silence.on(rdma).peers)
	})
}

func TestAddressThatIsRuledOutIsNeverCalled(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma := w.handshake("rdma", peers{one: {}})
		rdma.ruledOut = syscall.ENODEV
		r := w.dial(never, justOne, rdma, w.tcp(peers{one: refusing}))
		r.require(t, "", 0)
		require.ErrorIs(t, r.Failures[0].Err, syscall.ENODEV)
		assert.Equal(t, []string{"tcp " + one}, w.settled(&w.asked))
	})
}

func TestRefusalLeavesTheCallerTimeForAnotherServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.dial(2300*ms, justOne, w.handshake("rdma", nil), w.tcp(peers{one: refusing})).require(t, "", 1300*ms)
	})
}

func TestWhatHappensDuringTCPsTurnCounts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma := w.handshake("rdma", peers{one: {answerAfter: time.Second}, two: {answerAfter: time.Second, err: syscall.EPROTO}})
		tcp := w.tcp(peers{one: {answerAfter: time.Minute, err: syscall.ETIMEDOUT}, two: {answerAfter: time.Minute}})
		w.dial(never, justOne, rdma, tcp).require(t, "rdma "+one, transport.AnswerLimit+time.Minute)
		require.ErrorIs(t, w.dial(never, []string{two}, rdma, tcp).Failures[0].Err, syscall.EPROTO)
	})
}

func TestServerThatCameUpUnheardIsStillReached(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		servers := peers{one: {answerAfter: time.Second, err: syscall.ETIMEDOUT}}
		quic, tcp := w.handshake("quic", servers), w.tcp(peers{one: refusing})
		w.dial(never, justOne, quic, tcp).require(t, "", time.Second)
		time.Sleep(2 * lateLimit)
		w.dial(never, justOne, quic, tcp).require(t, "", transport.AnswerLimit)
		synctest.Wait()
		servers[one] = peer{}
		w.dial(never, justOne, quic, tcp).require(t, "quic "+one, 0)
	})
}

func TestOwnDeviceHasALimitOfItsOwn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		rdma := w.handshake("rdma", peers{
			one: {preparing: 500 * ms, answerAfter: 200 * ms}, two: {preparing: 500 * ms, answerAfter: never}, three: {preparing: time.Minute},
		})
		tcp := w.tcp(peers{one: {}, two: {}, three: {}})
		w.dial(never, justOne, rdma, tcp).require(t, "rdma "+one, 700*ms)
		w.dial(never, []string{two}, rdma, tcp).require(t, "tcp "+two, 500*ms+transport.AnswerLimit)
		w.dial(never, []string{three}, rdma, tcp).require(t, "tcp "+three, transport.PrepareLimit+transport.AnswerLimit)
		w.dial(time.Second, []string{three}, rdma, tcp).require(t, "tcp "+three, 400*ms)
	})
}

// viaControl claims the dial, and then dials TCP on its way, for so long and in vain.
func (w *world) viaControl(took time.Duration, refusal error) *fake {
	return &fake{dial: func(_ context.Context, remote netip.AddrPort, attempt transport.Attempt) (net.Conn, error) {
		if err := attempt.Claim(); err != nil {
			return nil, err
		}
		time.Sleep(took)
		result := &transport.TCPResult{Err: refusal, Why: errNoProof}
		if refusal == nil {
			result.Conn = conn{world: w, name: "control " + remote.String()}
		}
		return nil, result
	}}
}

var errNoProof = errors.New("no proof")

func TestControlConnectionStandsForTCPsTurn(t *testing.T) {
	for _, took := range []time.Duration{ms, time.Second} { // within the attempt's turn, and beyond
		inWorld(t, func(t *testing.T, w *world) {
			quic, tcp := w.handshake("quic", nil), w.tcp(peers{one: {}})
			r := w.dial(never, justOne, w.viaControl(took, nil), quic, tcp)
			r.require(t, "control "+one, took)
			require.Len(t, r.Failures, 2)
			require.Same(t, errNoProof, r.Failures[0].Err)
			require.NotContains(t, w.settled(&w.asked), "tcp "+one)
		})
	}
}

func TestControlConnectionOfADialThatHasLeftIsClosed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.dial(time.Second, justOne, w.viaControl(2*time.Second, nil), w.tcp(nil)).require(t, "", time.Second)
		time.Sleep(time.Second)
		require.Equal(t, []string{"control " + one}, w.settled(&w.discarded))
	})
}

func TestOnlyARefusalOfTheOneAddressSparesTCPItsTurn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tcp := w.tcp(peers{one: {}})
		r := w.dial(never, justOne, w.viaControl(ms, syscall.ECONNREFUSED), tcp)
		r.require(t, "", ms)
		require.ErrorIs(t, r.Failures[1].Err, syscall.ECONNREFUSED)
		w.dial(never, justOne, w.viaControl(ms, syscall.ETIMEDOUT), tcp).require(t, "tcp "+one, ms)
		w.dial(never, []string{one, two}, w.viaControl(ms, syscall.ECONNREFUSED), tcp).require(t, "tcp "+one, 2*ms)
	})
}

// unproven is a server that may be used only after TCP has been refused.
func (w *world) unproven() *fake {
	return &fake{dial: func(_ context.Context, remote netip.AddrPort, attempt transport.Attempt) (net.Conn, error) {
		if !attempt.AfterTCP() {
			return nil, errNoProof
		}
		if err := attempt.Claim(); err != nil {
			return nil, err
		}
		return conn{world: w, name: "rdma " + remote.String()}, nil
	}}
}

func TestUnprovenServerIsUsedOnlyIfTCPRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tcp := w.tcp(peers{one: {}, two: refusing, three: {err: syscall.EHOSTUNREACH}})
		w.dial(never, justOne, w.unproven(), tcp).require(t, "tcp "+one, 0)
		w.dial(never, []string{two}, w.unproven(), tcp).require(t, "rdma "+two, 0)
		w.dial(never, []string{two}, tcp, w.unproven()).require(t, "rdma "+two, 0)
		w.dial(never, []string{three}, w.unproven(), tcp).require(t, "", 0)
		w.dial(time.Second, []string{six}, w.unproven(), tcp).require(t, "", time.Second)
	})
}
