package control_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// The wire is spelled out here as docs/reference/protocol.md has it.
const (
	expect byte = iota + 1
	expecting
	connected
	holding
	proof
	unseen
	withdrawn
	replace
)

const (
	acceptLag  = 250 * time.Millisecond
	greetLimit = 2 * time.Second
	echoLimit  = 4 * time.Second
	holdLimit  = 5250 * time.Millisecond // with the last look
	stepLimit  = 30 * time.Second
)

func expectPort(port uint16) []byte { return binary.BigEndian.AppendUint16([]byte{expect}, port) }

func greeting(secret, nonce []byte) []byte {
	mapped := []byte{10: 0xff, 0xff}
	tag := sha256.Sum256(slices.Concat(secret, nonce, mapped, []byte{192, 0, 2, 1, 7000 >> 8, 7000 & 0xff}, mapped, []byte{192, 0, 2, 2, 0, 80}))
	return slices.Concat([]byte("\x00rconnct"), secret, tag[:16])
}

var (
	someToken = []byte("0123456789abcdef")
	server    = netip.MustParseAddrPort("192.0.2.2:80")
	queuePair = netip.MustParseAddrPort("192.0.2.1:7000") // the dialler's
	ends      = control.Ends{Dialler: queuePair, Listener: server}
)

// A rig is two hosts on emulated TCP, in a bubble. The server has a listener with a Port.
type rig struct {
	*testing.T
	network        *tcp.Network
	client, server *tcp.Host
	port           *control.Port
	closePort      func()
	// accepted has what a program's Accept would give.
	accepted chan net.Conn
	// beforePeek may be set before the first proof.
	beforePeek func()
}

func onRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, network: tcp.NewNetwork(), accepted: make(chan net.Conn, 16), beforePeek: func() {}}
		defer r.network.Close()
		r.client, r.server = r.addHost(queuePair.Addr()), r.addHost(server.Addr())
		open, closePort := context.WithCancel(t.Context())
		peek := func(conn net.Conn, p []byte) (int, error) {
			r.beforePeek()
			return r.server.Peek(conn, p)
		}
		r.port, r.closePort = control.NewPort(open, peek, func(conn net.Conn) { r.accepted <- conn }), closePort
		l, err := r.server.Listen(t.Context(), "tcp", server.String(), transport.TCPListenOptions{KeepAlive: transport.KeepAlive{Off: true}})
		require.NoError(t, err)
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				if !r.port.Take(conn) {
					r.accepted <- conn
				}
			}
		}()
		test(r)
		time.Sleep(2 * stepLimit)
		assert.Empty(t, r.accepted, "Accept has a connection too many")
		assert.False(t, r.wanted())
	})
}

func (r *rig) addHost(address netip.Addr) *tcp.Host {
	host := r.network.AddHost()
	host.AddAddress(address)
	return host
}

func (r *rig) cutTCP(cut bool) {
	r.network.SetCut(tcp.End{Host: r.client, Address: queuePair.Addr()}, tcp.End{Host: r.server, Address: server.Addr()}, cut)
}

func (r *rig) wanted() bool {
	synctest.Wait()
	select {
	case <-r.port.Wanted():
		return true
	default:
		return false
	}
}

func (r *rig) dialFrom(host *tcp.Host, port uint16) net.Conn {
	conn, err := host.Dial(r.Context(), "tcp", server.String(), transport.TCPDialOptions{Local: &net.TCPAddr{Port: int(port)}, KeepAlive: transport.KeepAlive{Off: true}})
	require.NoError(r, err)
	synctest.Wait()
	return conn
}

func (r *rig) write(conn net.Conn, bytes []byte) {
	_, err := conn.Write(bytes)
	require.NoError(r, err)
}

// requirePlain requires that Accept gives the connection so long from now, with the bytes
// that were written and no other.
func (r *rig) requirePlain(client net.Conn, written []byte, after time.Duration) {
	r.Helper()
	begun := time.Now()
	conn := <-r.accepted
	require.InDelta(r, after, time.Since(begun), float64(2*time.Millisecond))
	r.write(client, []byte("more"))
	require.NoError(r, client.Close())
	got, err := io.ReadAll(conn)
	require.NoError(r, err)
	require.Equal(r, string(written)+"more", string(got))
}

type gate interface {
	Bind(send func([]byte))
	Receive([]byte) error
}

// A rawPeer is the other end of a gate's trunk, at which a test makes the notes itself.
type rawPeer struct {
	*testing.T
	gate  gate
	heard chan []byte
}

func (r *rig) rawPeerOf(g gate) rawPeer {
	p := rawPeer{r.T, g, make(chan []byte, 16)}
	g.Bind(func(note []byte) { p.heard <- note })
	return p
}

func (p rawPeer) say(note ...byte) {
	p.Helper()
	require.NoError(p, p.gate.Receive(note))
	synctest.Wait()
}

// hear returns the body of the next note.
func (p rawPeer) hear(kind byte) []byte {
	p.Helper()
	note := <-p.heard
	require.Equal(p, kind, note[0])
	return note[1:]
}

func timed(call func()) time.Duration {
	begun := time.Now()
	call()
	return time.Since(begun)
}
