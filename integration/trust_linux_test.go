package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// trustCases show that the default has the trust of TCP.
var trustCases = map[string]func(lab, *testing.T){
	"a firewall that drops":                 lab.firewallKeepsDiallersOut,
	"a listener on the RDMA port alone":     lab.listenerOnTheRDMAPortGetsNothing,
	"an rsocket on the RDMA port alone":     lab.rsocketOnTheRDMAPortGetsNothing,
	"a listener where TCP refuses":          lab.unprovenListenerSharesNoTrunk,
	"an rsocket where TCP refuses":          lab.rsocketIsUsedIfTCPRefuses,
	"a dialler with Rsockets":               lab.diallerWithRsocketsPrefersRDMA,
	"rsockets that dial":                    lab.listenerTakesRsocketsOnlyIfTold,
	"one connection and address for a dial": lab.eachDialIsAcceptedOnce,
	"diallers with other settings":          lab.otherSettingsShareNoTrunk,
}

func TestEmulatedTrust(t *testing.T) { runOnEmulatedLabs(t, trustCases) }

func TestKernelTrust(t *testing.T) {
	needKernel(t)
	for name, test := range trustCases {
		t.Run(name, func(t *testing.T) {
			if inOwnProcess(t) { // where no earlier trunk comes to its end
				test(guestLab(t), t)
			}
		})
	}
}

var withRsockets = rconn.Config{Rsockets: true}

func (b lab) firewallKeepsDiallersOut(t *testing.T) {
	l := b.listener(t)
	b.dropTCP(addressOf(l.Addr()).Port())
	for _, n := range []network{b.network, b.rdmaAlone(), b.with(withRsockets, rconn.RDMA)} {
		brief, cancel := context.WithTimeout(t.Context(), 4*b.aWhile)
		_, err := n.dial(brief, "tcp", l.Addr().String())
		cancel()
		require.True(t, os.IsTimeout(err), err)
	}
	b.requireNoMoreAccepted(t, l)
}

func TestEmulatedFirewallThatRejectsKeepsDiallersOut(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		l := b.listener(t)
		require.NoError(t, b.server.FilterTCP(addressOf(l.Addr()).Port(), rconntest.Reject))
		for _, n := range []network{b.network, b.network, b.rdmaAlone(), b.withoutTrunks()} {
			require.ErrorIs(t, failureOf(n.dial(bounded(t), "tcp", l.Addr().String())), syscall.ECONNREFUSED)
		}
		b.requireNoMoreAccepted(t, l)
		assert.Zero(t, b.queuePairs())

		require.NoError(t, b.server.FilterTCP(addressOf(l.Addr()).Port(), rconntest.Allow))
		b.connect(t, l.Addr().String())
	})
}

func TestEmulatedNewFirewallRuleStopsOnlyNewDials(t *testing.T) {
	for _, verdict := range []rconntest.Verdict{rconntest.Reject, rconntest.Drop} {
		for _, between := range []time.Duration{time.Second, 25 * time.Second, time.Hour} {
			t.Run(fmt.Sprint(verdict, ", a dial every ", between), func(t *testing.T) {
				onEmulatedLab(t, func(t *testing.T, b emulatedLab) { b.changeTheRule(t, verdict, between) })
			})
		}
	}
}

func (b emulatedLab) changeTheRule(t *testing.T, verdict rconntest.Verdict, between time.Duration) {
	l := b.listener(t)
	address := l.Addr().String()
	open, server := b.connect(t, address), b.accept(t, l)
	require.NoError(t, server.SetDeadline(time.Time{}))
	go io.Copy(server, server) //nolint:errcheck // it ends with the test
	for begun := time.Now(); time.Since(begun) < 3*time.Minute; {
		time.Sleep(between)
		b.connect(t, address)
		b.accept(t, l)
	}
	b.requireNoMoreAccepted(t, l) // the proofs came to the same port
	require.Equal(t, 2, b.queuePairs())

	require.NoError(t, b.server.FilterTCP(addressOf(l.Addr()).Port(), verdict))
	for ruled := time.Now(); time.Since(ruled) < 3*time.Minute; {
		time.Sleep(between)
		conn, err := b.dial(bounded(t), "tcp", address)
		if err == nil {
			require.LessOrEqual(t, time.Since(ruled), time.Minute)
			b.adopt(t, conn, nil)
			b.accept(t, l)
		} else if verdict == rconntest.Reject {
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
		} else {
			require.True(t, os.IsTimeout(err), err)
		}
		requireEcho(t, open)
	}
	b.requireNoMoreAccepted(t, l)

	require.NoError(t, b.server.FilterTCP(addressOf(l.Addr()).Port(), rconntest.Allow))
	b.connect(t, address)
}

// requireOnlyTCPIsReached dials twice, since the second goes by what the first has found.
func (b lab) requireOnlyTCPIsReached(t *testing.T, address string, service net.Listener, why fallback.Cause) {
	t.Helper()
	for range 2 {
		client := b.with(rconn.Config{}, rconn.TCP).connect(t, address)
		requireCause(t, why, fallback.ReasonOf(client))
		write(t, client, farewell)
		require.NoError(t, client.CloseWrite())
		server := b.plainTCP().accept(t, service)
		require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
		requireRead(t, server, farewell)
		requireEOF(t, server)
	}
	b.requireNoMoreAccepted(t, service)
}

func (b lab) listenerOnTheRDMAPortGetsNothing(t *testing.T) {
	service := b.plainTCP().listener(t)
	squatter := b.rdmaAlone().listenerAt(t, service.Addr().String())
	b.requireOnlyTCPIsReached(t, service.Addr().String(), service, fallback.PeerUnproven)
	b.requireNoMoreAccepted(t, squatter)
}

// An rsocketServer answers as a C program does, with no extension.
type rsocketServer struct{ *cm.Listener }

func (b lab) listenAsC(t *testing.T, address netip.AddrPort) rsocketServer {
	manager, err := cm.Open(b.listeningHost)
	require.NoError(t, err)
	closeAtEnd(t, manager)
	l, err := manager.Listen(address, cm.ListenOptions{})
	require.NoError(t, err)
	closeAtEnd(t, l)
	return rsocketServer{l}
}

// answer serves the request that dial leads to, and gives an error unless that is confirmed.
func (l rsocketServer) answer(t *testing.T, dial func()) (*rawEnd, error) {
	var (
		end     *rawEnd
		outcome error
		serving sync.WaitGroup
	)
	ctx := bounded(t)
	serving.Go(func() {
		incoming, err := l.Next(ctx)
		if assert.NoError(t, err) {
			end = newRawEnd(t, &incoming.Conn)
			for range rawDepth {
				end.receive(0)
			}
			outcome = incoming.Accept(ctx, end.hello().Marshal())
		}
	})
	dial()
	serving.Wait()
	return end, outcome
}

func (b lab) rsocketOnTheRDMAPortGetsNothing(t *testing.T) {
	service := b.plainTCP().listener(t)
	squatter, err := b.listenAsC(t, addressOf(service.Addr())).answer(t, func() {
		b.requireOnlyTCPIsReached(t, service.Addr().String(), service, fallback.PeerUnproven)
	})
	require.Error(t, err)
	assert.Equal(t, make([]byte, rawMemory), squatter.memory.Bytes())
}

func (l rsocketServer) requireReached(t *testing.T, n network) {
	var client net.Conn
	server, err := l.answer(t, func() { client = n.connect(t, l.Addr().String()) })
	require.NoError(t, err)
	write(t, client, farewell)
	for !bytes.Contains(server.memory.Bytes(), farewell) { // a grant may come first
		require.Equal(t, verbs.Success, server.completion().Status)
	}
}

func (b lab) rsocketIsUsedIfTCPRefuses(t *testing.T) {
	server := b.listenAsC(t, anyPort(b.host))
	server.requireReached(t, b.network)
	server.requireReached(t, b.network)
}

func (b lab) unprovenListenerSharesNoTrunk(t *testing.T) {
	l := b.rdmaAlone().listener(t)
	for range 2 {
		b.connect(t, l.Addr().String())
		b.accept(t, l)
	}
	assert.Equal(t, 4, b.queuePairs())

	service := b.plainTCP().listenerAt(t, l.Addr().String())
	b.requireOnlyTCPIsReached(t, l.Addr().String(), service, fallback.PeerUnproven)
	b.requireNoMoreAccepted(t, l)
}

func (b lab) diallerWithRsocketsPrefersRDMA(t *testing.T) {
	service := b.plainTCP().listener(t)
	server := b.listenAsC(t, addressOf(service.Addr()))
	server.requireReached(t, b.with(withRsockets, rconn.RDMA))
	server.requireReached(t, b.rdmaAlone())
	b.requireNoMoreAccepted(t, service)
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (b lab) listenerTakesRsocketsOnlyIfTold(t *testing.T) {
	log, asC := make(logLines, 16), b.rdmaAlone().withoutTrunks()
	l := b.with(rconn.Config{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))}, rconn.RDMA).listener(t)
	require.ErrorIs(t, failureOf(asC.dial(bounded(t), "tcp", l.Addr().String())), syscall.ECONNREFUSED)
	assert.Regexp(t, "cause=peer-unproven.*Config.Rsockets or RCONN_RSOCKETS=1", await(t, log))
	b.requireNoMoreAccepted(t, l)

	requireTaken := func(by network) {
		l := by.listener(t)
		write(t, asC.connect(t, l.Addr().String()), farewell)
		requireRead(t, by.accept(t, l), farewell)
	}
	requireTaken(b.with(withRsockets, rconn.RDMA))
	requireTaken(b.rdmaAlone())
	t.Setenv("RCONN_RSOCKETS", "1")
	requireTaken(b.network)
}

func (b lab) eachDialIsAcceptedOnce(t *testing.T) {
	l, dialled := b.listener(t), map[string]rconn.Transport{}
	diallers := []network{b.network, b.with(rconn.Config{Dedicated: true}, rconn.RDMA), b.rdmaAlone(), b.plainTCP()}
	const rounds = 5
	for range rounds { // before any Accept, as on TCP
		for _, n := range diallers {
			dialled[n.connect(t, l.Addr().String()).LocalAddr().String()] = n.transport
		}
	}
	require.Len(t, dialled, rounds*len(diallers))

	accepted := map[string]rconn.Transport{}
	setAcceptDeadline(t, l, patience)
	for range len(dialled) {
		conn, err := l.Accept()
		require.NoError(t, err)
		closeAtEnd(t, conn)
		assert.Equal(t, b.dialHost, addressOf(conn.RemoteAddr()).Addr().String())
		accepted[conn.RemoteAddr().String()] = transportOf(conn)
	}
	assert.Equal(t, dialled, accepted)
	b.requireNoMoreAccepted(t, l)
}

func (b lab) otherSettingsShareNoTrunk(t *testing.T) {
	l := b.listener(t)
	for i, config := range []rconn.Config{
		{}, only(rconn.RDMA), withRsockets, {KeepAlive: time.Minute}, {KeepAliveConfig: net.KeepAliveConfig{Enable: true, Count: 3}},
		{SendDepth: 64}, {ReceiveDepth: 64}, {InlineSize: 64},
		{SendBuffer: 8192}, {ReceiveBuffer: 8192}, {PeerMappings: 2}, {TypeOfService: 104}, {AckTimeout: time.Second},
	} {
		for range 2 {
			b.with(config, rconn.RDMA).connect(t, l.Addr().String())
		}
		require.Equal(t, 2*(i+1), b.queuePairs(), "%+v", config)
	}
}

func TestEmulatedPlainClientIsNotDelayed(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		const delay = 10 * time.Millisecond
		l, dedicated := b.listener(t), b.with(rconn.Config{Dedicated: true}, rconn.RDMA)
		b.link().SetDelay(delay)
		greeted := make(chan time.Time, 1)
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				t.Cleanup(func() { _ = conn.Close() })
				if transportOf(conn) == rconn.TCP {
					greeted <- time.Now()
				}
			}
		}()
		// Each sends nothing, and comes from the address of handshakes that are at every stage.
		var handshakes sync.WaitGroup
		for range 20 {
			handshakes.Go(func() { dedicated.connect(t, l.Addr().String()) })
			synctest.Wait()
			b.plainTCP().connect(t, l.Addr().String())
			connected := time.Now()
			assert.LessOrEqual(t, await(t, greeted).Sub(connected), delay)
		}
		handshakes.Wait()
	})
}

func TestEmulatedForwardedPortEndsOnTCP(t *testing.T) {
	for name, config := range map[string]rconn.Config{"to a plain server": only(rconn.TCP), "to one of ours": {}} {
		t.Run(name, func(t *testing.T) {
			onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
				behind := b.addHost(t, netip.MustParseAddr("192.0.2.3"))
				behind.SetConfig(config)
				front, back := b.listener(t), emulatedNetwork(b.client, behind).listener(t)
				require.NoError(t, b.server.ForwardTCP(addressOf(front.Addr()).Port(), addressOf(back.Addr())))
				b.requireOnlyTCPIsReached(t, front.Addr().String(), back, fallback.TCPElsewhere)
				b.requireNoMoreAccepted(t, front)
				assert.Zero(t, b.queuePairs())
			})
		})
	}
}

func setOption(socket syscall.RawConn, set func(fd int) error) (failure error) {
	err := socket.Control(func(fd uintptr) { failure = set(int(fd)) })
	return errors.Join(err, failure)
}

func reusePort(_, _ string, socket syscall.RawConn) error {
	return setOption(socket, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
}

// reusingPorts listens with SO_REUSEPORT, and has the second socket of a port take all.
type reusingPorts struct{ transport.TCPStack }

func (reusingPorts) Listen(ctx context.Context, network, address string, _ transport.TCPListenOptions) (net.Listener, error) {
	config := net.ListenConfig{Control: reusePort}
	config.SetMultipathTCP(false) // which takes no filter
	l, err := config.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	socket, err := l.(*net.TCPListener).SyscallConn()
	if err != nil {
		return nil, err
	}
	return l, setOption(socket, func(fd int) error {
		second := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}}
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &second)
	})
}

func TestKernelReusedPortEndsOnTCP(t *testing.T) {
	b, stack := guestLab(t), reusingPorts{transport.TCPOf(t.Context())}
	first, err := b.listen(transport.WithTCP(bounded(t), stack), "tcp", testbed.IPv4+":0")
	require.NoError(t, err)
	closeAtEnd(t, first)
	second, err := stack.Listen(bounded(t), "tcp", first.Addr().String(), transport.TCPListenOptions{})
	require.NoError(t, err)
	closeAtEnd(t, second)
	b.requireOnlyTCPIsReached(t, first.Addr().String(), second, fallback.TCPElsewhere)
	b.requireNoMoreAccepted(t, first)
}

func TestKernelTrunkKeepsToItsAddressAndNamespace(t *testing.T) {
	b := guestLab(t)
	l, ctx := b.listener(t), bounded(t)
	b.connect(t, l.Addr().String())
	b.accept(t, l)

	const other = "10.5.0.1"
	run(t, "ip address add "+other+"/24 dev "+testbed.Interface)
	undoAtEnd(t, "ip address delete "+other+"/24 dev "+testbed.Interface)
	eventually(t, func() error {
		if table := ipv4GIDs(testbed.Device); !strings.Contains(table, "0a05:0001") {
			return fmt.Errorf("the table is %q", table)
		}
		return nil
	})
	fromOther := b.network
	fromOther.dial = (&rconn.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(other)}}).DialContext
	fromOther.patient().connect(t, l.Addr().String())
	assert.Equal(t, other, addressOf(b.accept(t, l).RemoteAddr()).Addr().String())

	require.ErrorIs(t, inBackground(func() error {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			return err
		}
		return failureOf(b.dial(ctx, "tcp", l.Addr().String()))
	})(), syscall.ENETUNREACH)
	b.requireNoMoreAccepted(t, l)
}
