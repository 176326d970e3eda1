package listener_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A sharedPort is an emulated TCP port whose listeners get its connections in turn.
type sharedPort struct {
	*testing.T
	client, server context.Context
	backlog        chan net.Conn
	cutRDMA        func()
}

func onSharedPort(t *testing.T, delay time.Duration, test func(sharedPort)) {
	synctest.Test(t, func(t *testing.T) {
		fabric, network := emulator.NewFabric(), tcp.NewNetwork()
		var (
			rdmaEnds []emulator.End
			tcpEnds  []tcp.End
		)
		addHost := func(address netip.Addr) context.Context {
			kernel, err := fabric.AddHost(mlx5.New(), address)
			require.NoError(t, err)
			host, stack := &rdma.Host{Verbs: verbs.Host(uverbs.NewHost(kernel))}, network.AddHost()
			stack.AddAddress(address)
			rdmaEnds, tcpEnds = append(rdmaEnds, emulator.End{Host: kernel, Address: address}), append(tcpEnds, tcp.End{Host: stack, Address: address})
			t.Cleanup(host.Shutdown)
			return dial.WithSilence(rdma.WithHost(transport.WithTCP(t.Context(), stack), host), new(dial.Silence))
		}
		s := sharedPort{T: t, backlog: make(chan net.Conn), cutRDMA: func() { fabric.SetCut(rdmaEnds[0], rdmaEnds[1], true) }}
		s.client, s.server = addHost(netip.MustParseAddr("192.0.2.1")), addHost(netip.MustParseAddrPort(serverAddress).Addr())
		t.Cleanup(func() {
			assert.NoError(t, fabric.Close())
			network.Close()
		})
		fabric.SetDelay(rdmaEnds[0], rdmaEnds[1], delay)
		network.SetDelay(tcpEnds[0], tcpEnds[1], delay)

		socket, err := transport.TCPOf(s.server).Listen(s.server, "tcp", serverAddress, transport.TCPListenOptions{})
		require.NoError(t, err)
		go func() {
			for conn, err := socket.Accept(); err == nil; conn, err = socket.Accept() {
				select {
				case s.backlog <- conn:
				case <-t.Context().Done():
				}
			}
		}()
		test(s)
	})
}

type socketCopy struct {
	backlog <-chan net.Conn
	closed  chan struct{}
}

func (c socketCopy) Accept() (net.Conn, error) {
	select {
	case conn := <-c.backlog:
		return conn, nil
	case <-c.closed:
		return nil, net.ErrClosed
	}
}

func (c socketCopy) Close() error {
	close(c.closed)
	return nil
}

func (socketCopy) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(serverAddress))
}

func (s sharedPort) listen(reusePort bool) *listener.Listener {
	l, err := listener.FromEmulated(s.server, socketCopy{s.backlog, make(chan struct{})}, reusePort)
	require.NoError(s, err)
	s.Cleanup(func() { _ = l.Close() })
	synctest.Wait()
	return l
}

const question = "who?"

// serve speaks first, with a name of one letter, and then takes nothing but the question.
func (s sharedPort) serve(name string, reusePort bool) *listener.Listener {
	l := s.listen(reusePort)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, name) // the client misses it if that matters
				if got, _ := io.ReadAll(conn); len(got) > 0 {
					assert.Equal(s, question, string(got))
					_, _ = io.WriteString(conn, name)
				}
			}()
		}
	}()
	return l
}

func (s sharedPort) dial(transports ...rconn.Transport) net.Conn {
	conn, err := (&rconn.Dialer{Config: rconn.Config{Transports: transports}}).DialContext(s.client, "tcp", serverAddress)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask returns who has served a connection, and over what.
func (s sharedPort) ask(conn net.Conn) string {
	name := make([]byte, 1)
	_, err := io.ReadFull(conn, name)
	require.NoError(s, err)
	_, err = io.WriteString(conn, question)
	require.NoError(s, err)
	require.NoError(s, conn.(interface{ CloseWrite() error }).CloseWrite())
	again, err := io.ReadAll(conn)
	require.NoError(s, err)
	require.Equal(s, name, again)
	return string(name) + " " + rconn.TransportOf(conn).String()
}

func TestNoDialFailsAtAnyStepOfAHandOver(t *testing.T) {
	const delay = 10 * time.Millisecond
	for name, prepare := range map[string]func(sharedPort){
		"the old listener gets the control connection": func(sharedPort) {},
		"the new listener gets it":                     func(s sharedPort) { require.Equal(s, "A tcp", s.ask(s.dial(rconn.TCP))) },
		"a trunk is open":                              func(s sharedPort) { require.Equal(s, "A rdma", s.ask(s.dial())) },
	} {
		t.Run(name, func(t *testing.T) {
			for after := delay / 2; after < 16*delay; after += delay {
				onSharedPort(t, delay, func(s sharedPort) {
					old, successor := s.serve("A", false), s.serve("B", false)
					require.Equal(s, fallback.RDMAPortTaken, successor.Reason().Cause)
					prepare(s)
					time.AfterFunc(after, func() { assert.NoError(s, old.Close()) })
					for range 3 {
						s.ask(s.dial())
					}
					time.Sleep(2 * time.Second)
					require.Nil(s, successor.Reason())
					require.Equal(s, "B rdma", s.ask(s.dial()), after)
				})
			}
		})
	}
}

// At one step the listener holds a connection which its dialler, told nothing, uses as plain TCP.
func TestNoDialFailsIfAHandOverLosesItsLastPackets(t *testing.T) {
	const delay = 10 * time.Millisecond
	for after := delay / 2; after < 16*delay; after += delay {
		onSharedPort(t, delay, func(s sharedPort) {
			old, _ := s.serve("A", false), s.serve("B", false)
			time.AfterFunc(after, s.cutRDMA)
			time.AfterFunc(after+2*delay, func() { assert.NoError(s, old.Close()) })
			s.ask(s.dial())
			time.Sleep(time.Second) // for Close
		})
	}
}

func TestClientsThatRedialAfterCloseFindTheSuccessorOnRDMA(t *testing.T) {
	onSharedPort(t, 0, func(s sharedPort) {
		old, _ := s.serve("A", false), s.serve("B", false)
		open := s.dial()
		require.NoError(s, old.Close())
		require.Equal(s, "B rdma", s.ask(s.dial()))
		time.Sleep(2 * listener.DrainLimit)
		require.Equal(s, "A rdma", s.ask(open))
	})
}

func TestControlConnectionThatReachesTheSuccessorIsSoonForgotten(t *testing.T) {
	onSharedPort(t, 0, func(s sharedPort) {
		old, _ := s.serve("A", false), s.serve("B", false)
		s.ask(s.dial(rconn.TCP))
		conn := s.dial()
		require.Equal(s, "B tcp", s.ask(conn))
		require.Equal(s, fallback.TCPElsewhere, fallback.ReasonOf(conn).Cause)
		require.NoError(s, old.Close())
		time.Sleep(time.Second)
		require.Equal(s, "B rdma", s.ask(s.dial()))
	})
}

func TestHandOverKeepsWhatWasTakenInForAWhile(t *testing.T) {
	onSharedPort(t, 0, func(s sharedPort) {
		l := s.listen(false)
		waiting := map[string]net.Conn{}
		for _, transport := range []rconn.Transport{rconn.TCP, rconn.TCP, rconn.TCP, rconn.RDMA, rconn.RDMA, rconn.RDMA, rconn.RDMA} {
			conn := s.dial(transport)
			waiting[conn.LocalAddr().String()] = conn
		}
		require.NoError(s, l.Close())
		require.ErrorIs(s, l.Close(), net.ErrClosed)
		for range len(waiting) - 2 {
			conn, err := l.Accept()
			require.NoError(s, err)
			defer conn.Close()
			delete(waiting, conn.RemoteAddr().String())
		}
		require.Len(s, waiting, 2)

		time.Sleep(listener.DrainLimit)
		for _, conn := range waiting {
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(s, err, syscall.ECONNRESET)
		}
		_, err := l.Accept()
		require.ErrorIs(s, err, net.ErrClosed)
	})
}

func TestAcceptFailsAtOnceIfAHandOverLeavesNothing(t *testing.T) {
	onSharedPort(t, 0, func(s sharedPort) {
		l := s.listen(false)
		s.dial()
		conn, err := l.Accept()
		require.NoError(s, err)
		defer conn.Close()
		begun := time.Now()
		go l.Close()
		_, err = l.Accept()
		require.ErrorIs(s, err, net.ErrClosed)
		require.Zero(s, time.Since(begun))
		time.Sleep(time.Second) // for Close
	})
}

func TestReusedPortSharesNoTrunk(t *testing.T) {
	onSharedPort(t, 0, func(s sharedPort) {
		first, _ := s.serve("A", true), s.serve("B", true)
		for range 5 {
			require.Equal(s, "A rdma", s.ask(s.dial()))
			begun := time.Now()
			conn := s.dial()
			require.Less(s, time.Since(begun), 50*time.Millisecond)
			require.Equal(s, "B tcp", s.ask(conn))
			require.Equal(s, fallback.TCPElsewhere, fallback.ReasonOf(conn).Cause)
		}
		require.NoError(s, first.Close())
		require.Equal(s, "B rdma", s.ask(s.dial()))
	})
}
