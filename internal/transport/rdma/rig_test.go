package rdma

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// The control connection's records are spelled out here as docs/reference/protocol.md has them.
const (
	recordData byte = iota + 1
	recordSpill
	recordPing
	recordPong
	recordStop
	recordResume
	recordSeek
	recordOffer
	recordJoined
	recordSwitch
)

const recordHeader, greetingSize = 4, 40

func recordOf(kind byte, body ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(kind)<<24|uint32(len(body))), body...)
}

func lengthOf(header []byte) int { return int(binary.BigEndian.Uint32(header) & (1<<24 - 1)) }

// A tap is one end of a control connection. A test can change or delay what its library writes,
// or take the library's place.
type tap struct {
	*tcp.Conn
	over     context.Context // the test is
	greeting bool            // is yet to be written
	// before is called ahead of each record, and beforeClose ahead of Close.
	before      atomic.Pointer[func(kind byte, body []byte)]
	beforeClose atomic.Pointer[func()]
	lostAcks    atomic.Bool
	hijacked    atomic.Bool
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	if t.hijacked.Load() {
		<-t.over.Done()
		return 0, io.EOF
	}
	return n, err
}

func (t *tap) Write(p []byte) (n int, _ error) {
	if t.greeting {
		t.greeting, n = false, greetingSize
		if _, err := t.Conn.Write(p[:n]); err != nil {
			return 0, err
		}
	}
	for n < len(p) && !t.hijacked.Load() {
		record := p[n:][:recordHeader+lengthOf(p[n:])]
		if before := t.before.Load(); before != nil {
			(*before)(record[0], record[recordHeader:])
		}
		if _, err := t.Conn.Write(record); err != nil {
			return n, err
		}
		n += len(record)
	}
	return len(p), nil
}

func (t *tap) Close() error {
	if before := t.beforeClose.Load(); before != nil {
		(*before)()
	}
	if t.hijacked.Load() && t.over.Err() == nil {
		return nil
	}
	return t.Conn.Close()
}

func (t *tap) Unacknowledged() (count int, dead bool) {
	if t.lostAcks.Load() {
		return 1 << 30, false
	}
	return t.Conn.Unacknowledged()
}

// hold keeps back the next record of a kind, whose body it gives, and so all behind it.
func (t *tap) hold(kind byte) (held <-chan []byte, release func()) {
	bodies := make(chan []byte, 1)
	holding, release := context.WithCancel(t.over)
	before := func(got byte, body []byte) {
		if got == kind && holding.Err() == nil {
			bodies <- slices.Clone(body)
			<-holding.Done()
		}
	}
	t.before.Store(&before)
	return bodies, release
}

// tappedTCP is a host's TCP whose dials give taps.
type tappedTCP struct {
	*tcp.Host
	rig *rig
}

func (h tappedTCP) Dial(ctx context.Context, network, address string, options transport.TCPDialOptions) (net.Conn, error) {
	conn, err := h.Host.Dial(ctx, network, address, options)
	if err != nil {
		return nil, err
	}
	t := &tap{Conn: conn.(*tcp.Conn), over: h.rig.over, greeting: true}
	h.rig.latestTaps[0].Store(t)
	return t, nil
}

func (h tappedTCP) Peek(conn net.Conn, p []byte) (int, error) {
	return h.Host.Peek(conn.(*tap).Conn, p)
}

func (h tappedTCP) SetUserTimeout(conn net.Conn, limit time.Duration) error {
	return h.Host.SetUserTimeout(conn.(*tap).Conn, limit)
}

// A rig is two machines with emulated TCP, and a listener.
type rig struct {
	*testing.T
	over                 context.Context
	client, server       *machine
	clientTCP, serverTCP *tcp.Host
	options              transport.Options
	listener             *Listener
	refused              chan error
	latestTaps           [2]atomic.Pointer[tap] // the client's and the server's
	streams              []*trunk.Stream
}

var withTCP = transport.Options{Network: "tcp", WithTCP: true, Dedicated: true}

func shared(sizes qpstream.Sizes) transport.Options {
	return transport.Options{Network: "tcp", WithTCP: true, Sizes: sizes}
}

func onRig(t *testing.T, options transport.Options, test func(*rig)) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		network := tcp.NewNetwork()
		defer network.Close()
		over, end := context.WithCancel(t.Context())
		r := &rig{
			T: t, over: over, client: client, server: server, clientTCP: network.AddHost(), serverTCP: network.AddHost(),
			options: options, refused: make(chan error, 16),
		}
		r.clientTCP.AddAddress(serverAddress.Addr().Prev())
		r.serverTCP.AddAddress(serverAddress.Addr())
		r.listen()
		defer func() {
			end()
			for _, s := range r.streams {
				s.Reset()
			}
			r.listener.Close()
			time.Sleep(10 * time.Minute)
		}()
		test(r)
	})
}

func (r *rig) listen() {
	options := listenOptions{
		Sizes: r.options.Sizes, KeepAlive: r.options.KeepAlive.Period(), TCP: tappedTCP{r.serverTCP, r}, Shared: r.options,
		Refused: func(_ netip.AddrPort, err error) { r.refused <- err }, Changed: func(*fallback.Reason) {},
	}
	if r.options.WithTCP {
		options.Control = control.NewPort(r.over, options.TCP.Peek, func(net.Conn) { r.Error("a control connection has come to Accept") })
		l, err := r.serverTCP.Listen(r.over, "tcp", serverAddress.String(), transport.TCPListenOptions{KeepAlive: r.options.KeepAlive})
		require.NoError(r, err)
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				t := &tap{Conn: conn.(*tcp.Conn), over: r.over}
				r.latestTaps[1].Store(t)
				options.Control.Take(t)
			}
		}()
	}
	var err error
	r.listener, err = r.server.rdma.listen(r.over, serverAddress, options)
	require.NoError(r, err)
}

// A side is one end of a stream, with its machine and its end of the trunk's control connection.
type side struct {
	*trunk.Stream
	rig     *rig
	machine *machine
	control *tap
}

func (r *rig) connect() (dialler, listener side) {
	d := &dial{Attempt: transport.SoleAttempt, host: r.client.rdma, remote: serverAddress, tcp: tappedTCP{r.clientTCP, r}}
	d.Options = r.options
	dialled, err := d.run(r.over)
	require.NoError(r, err)
	dialler = side{dialled.(*trunk.Stream), r, r.client, r.latestTaps[0].Load()}
	listener = side{(<-r.listener.Streams()).(*trunk.Stream), r, r.server, r.latestTaps[1].Load()}
	r.streams = append(r.streams, dialler.Stream, listener.Stream)
	settle()
	return dialler, listener
}

// connectMany is for options that let streams share a trunk.
func (r *rig) connectMany(count int) (diallers, listeners []side) {
	for range count {
		dialler, listener := r.connect()
		diallers, listeners = append(diallers, dialler), append(listeners, listener)
	}
	return diallers, listeners
}

// eachWay runs a test with the dialler as a, and then with the listener.
func eachWay(t *testing.T, options transport.Options, test func(r *rig, a, b side)) {
	for i, name := range []string{"dialler", "listener"} {
		t.Run(name, func(t *testing.T) {
			onRig(t, options, func(r *rig) {
				var sides [2]side
				sides[0], sides[1] = r.connect()
				test(r, sides[i], sides[1-i])
			})
		})
	}
}

func settle() {
	time.Sleep(50 * time.Millisecond)
	synctest.Wait()
}

func (r *rig) ends() (client, server emulator.End) {
	return emulator.End{Host: r.client.Host, Address: serverAddress.Addr().Prev()}, emulator.End{Host: r.server.Host, Address: serverAddress.Addr()}
}

// moveToTCP returns just after the move, with RDMA working again.
func (s side) moveToTCP(peer side) {
	client, server := s.rig.ends()
	s.machine.fabric.SetCut(client, server, true)
	s.say(peer, []byte("over TCP"))
	s.machine.fabric.SetCut(client, server, false)
	settle()
	require.Error(s.rig, s.OnTCP())
}

// stop keeps completions from a side's process. Its timers still run, so it first waits until
// they have no request to miss.
func (s side) stop() (resume func()) {
	time.Sleep(400 * time.Millisecond)
	return sync.OnceFunc(s.machine.Stop())
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func (s side) write(data []byte) {
	s.rig.Helper()
	_, err := s.Write(data)
	require.NoError(s.rig, err)
}

func (s side) expect(want []byte) {
	s.rig.Helper()
	got := make([]byte, len(want))
	require.NoError(s.rig, s.SetReadDeadline(time.Now().Add(time.Second)))
	_, err := io.ReadFull(s, got)
	require.NoError(s.rig, err)
	require.True(s.rig, bytes.Equal(want, got), "wrong bytes")
}

func (s side) say(peer side, data []byte) {
	s.rig.Helper()
	s.write(data)
	peer.expect(data)
}

// drain gives up after a second.
func (s side) drain() error {
	ctx, cancel := context.WithTimeout(s.rig.over, time.Second)
	defer cancel()
	return s.Drain(ctx)
}

// writeAll has each side write for a second, and returns how much it could.
func writeAll(sides []side, data []byte) (counts []int, total int) {
	counts = make([]int, len(sides))
	var writers sync.WaitGroup
	for i, s := range sides {
		writers.Go(func() {
			_ = s.SetWriteDeadline(time.Now().Add(time.Second))
			counts[i], _ = s.Write(data)
		})
	}
	writers.Wait()
	for _, n := range counts {
		total += n
	}
	return counts, total
}

// A rogue speaks the records itself, in place of one side's library. That side's QP goes on.
type rogue struct {
	*rig
	conn   *tcp.Conn
	victim side
}

func (s side) turnOn(victim side) rogue {
	conn := s.control.Conn
	s.control.hijacked.Store(true)
	require.NoError(s.rig, conn.SetReadDeadline(time.Unix(1, 0)))
	synctest.Wait()
	require.NoError(s.rig, conn.SetReadDeadline(time.Now().Add(time.Hour)))
	return rogue{s.rig, conn, victim}
}

func (r rogue) send(records ...[]byte) {
	r.Helper()
	_, err := r.conn.Write(slices.Concat(records...))
	require.NoError(r, err)
}

func (r rogue) next() (kind byte, body []byte, err error) {
	header := make([]byte, recordHeader)
	_, err = io.ReadFull(r.conn, header)
	body = make([]byte, lengthOf(header))
	_, short := io.ReadFull(r.conn, body)
	return header[0], body, errors.Join(err, short)
}

func (r rogue) hear(want byte) (body []byte) {
	r.Helper()
	kind, body, err := r.next()
	require.NoError(r, err)
	require.Equal(r, want, kind)
	return body
}

// stop has the victim give its QP up, and returns how many bytes its trunk has sent.
func (r rogue) stop() (sent uint64) {
	r.Helper()
	for range 2 { // the first call asks for what is missing
		settle()
		r.victim.Lock()
		sent = uint64(r.victim.Carrier().Confirmed())
		r.victim.Unlock()
	}
	r.send(recordOf(recordStop))
	r.hear(recordStop)
	r.hear(recordResume)
	return sent
}

func resumeAt(offset uint64) []byte {
	return recordOf(recordResume, binary.BigEndian.AppendUint64(nil, offset)...)
}

func (r rogue) moveToTCP() { r.send(resumeAt(r.stop())) }
