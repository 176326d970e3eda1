package shm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// timeLimit bounds every wait. It is no measure of speed.
const timeLimit = time.Minute

type testListener struct {
	*Listener
	t        *testing.T
	refusals chan error
}

// listen also requires that the test leave nothing behind.
func listen(t *testing.T, address string) testListener {
	l := testListener{t: t, refusals: make(chan error, 2*maxPending)}
	var err error
	l.Listener, err = Listen(netip.MustParseAddrPort(address), ListenOptions{Refused: func(err error) { l.refusals <- err }})
	require.NoError(t, err)
	t.Cleanup(func() {
		l.Close()
		require.EventuallyWithT(t, nothingIsLeft, timeLimit, time.Millisecond)
	})
	return l
}

func nothingIsLeft(t *assert.CollectT) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.NotContains(t, string(maps), segmentName)
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, fd := range descriptors {
		target, _ := os.Readlink("/proc/self/fd/" + fd.Name())
		assert.NotContains(t, target, "memfd:")
	}
	mapped.Lock()
	defer mapped.Unlock()
	assert.Zero(t, mapped.bytes)
	shared.Lock()
	defer shared.Unlock()
	assert.Zero(t, shared.users)
}

func receiveFrom[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(timeLimit):
		require.Fail(t, "nothing came")
	}
	return value
}

func (l testListener) at(ip string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), l.Addr().Port())
}

func (l testListener) dial(d Dialer, ip string) (*trunk.Stream, error) {
	s, err := d.Dial(l.t.Context(), l.at(ip), transport.SoleAttempt, nil)
	if err == nil {
		l.adopt(s)
	}
	return s, err
}

func (l testListener) accept() *trunk.Stream {
	defer time.AfterFunc(timeLimit, l.trunks.Close).Stop()
	s, err := l.Accept()
	require.NoError(l.t, err)
	return l.adopt(s)
}

func (l testListener) adopt(s *trunk.Stream) *trunk.Stream {
	l.t.Cleanup(s.Reset)
	giveUp := time.Now().Add(timeLimit)
	require.NoError(l.t, errors.Join(s.SetReadDeadline(giveUp), s.SetWriteDeadline(giveUp)))
	return s
}

func (l testListener) pair(ip string) (client, server *trunk.Stream) {
	client, err := l.dial(Dialer{}, ip)
	require.NoError(l.t, err)
	return client, l.accept()
}

// socket is a dialler that has said nothing yet.
func (l testListener) socket() (*net.UnixConn, netip.AddrPort) {
	socket, local, err := Dialer{}.dialSocket(l.t.Context(), loopback4, l.name)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = socket.Close() })
	return socket, local
}

func requireCarries(t *testing.T, from, to *trunk.Stream, size int) {
	t.Helper()
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(sent)
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(to, got)
	require.NoError(t, errors.Join(err, <-written))
	require.True(t, bytes.Equal(sent, got), "%d bytes arrived changed", size)
}

func TestFramesWrapAtEveryOffset(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	client, err := l.dial(Dialer{Sizes: qpstream.Sizes{SendBuffer: minRing.bytes()}}, "127.0.0.1")
	require.NoError(t, err)
	server := l.accept()
	for range minRing.bytes() { // frames of nine bytes, a number prime to the ring's size
		requireCarries(t, client, server, 1)
	}
	requireCarries(t, server, client, 100*minRing.bytes())
}

func segmentsMapped() uint64 {
	mapped.Lock()
	defer mapped.Unlock()
	return mapped.bytes
}

func TestWhichDialsShareASegment(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	for i, c := range []struct {
		dialer Dialer
		added  int // at each end
	}{
		{Dialer{}, sharedRing.segmentSize()},
		{Dialer{}, 0},
		{Dialer{Local: netip.MustParseAddrPort("127.0.0.7:0")}, sharedRing.segmentSize()},
		{Dialer{Sizes: qpstream.Sizes{ReceiveBuffer: 1<<20 + 1}}, ringSize(21).segmentSize()},
		{Dialer{Dedicated: true}, dedicatedRing.segmentSize()},
		{Dialer{Dedicated: true}, dedicatedRing.segmentSize()},
		{Dialer{}, 0},
	} {
		before := segmentsMapped()
		_, err := l.dial(c.dialer, "127.0.0.1")
		require.NoError(t, err)
		assert.EqualValues(t, 2*c.added, segmentsMapped()-before, "dial %d", i)
	}
}

func TestSegmentsHaveALimit(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	client, server := l.pair("127.0.0.1")
	// The dialler's end fits, and the listener's does not.
	taken := maxMapped - segmentsMapped() - uint64(dedicatedRing.segmentSize())
	pretend := func(bytes uint64) {
		mapped.Lock()
		defer mapped.Unlock()
		mapped.bytes += bytes
	}
	pretend(taken)
	defer pretend(-taken)
	_, err := l.dial(Dialer{Dedicated: true}, "127.0.0.1")
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "1024 MiB of shared segments")
	_, err = l.dial(Dialer{Sizes: qpstream.Sizes{SendBuffer: 1 << 20}}, "127.0.0.1")
	require.ErrorIs(t, err, syscall.ENOMEM)

	requireCarries(t, client, server, 10)
	l.pair("127.0.0.1")
}

func TestWhoServesWhichAddress(t *testing.T) {
	for address, outcomes := range map[string]map[string]error{
		"127.0.0.1:0": {"127.0.0.1": nil, "127.0.0.2": errNoListener, "::1": errNoListener},
		"0.0.0.0:0":   {"127.0.0.1": nil, "127.0.0.2": nil, "::1": errNoListener, "203.0.113.9": errElsewhere},
		"[::]:0":      {"127.0.0.2": nil, "::1": nil, "2001:db8::9": errElsewhere},
	} {
		t.Run(address, func(t *testing.T) {
			l := listen(t, address)
			for ip, want := range outcomes {
				client, err := l.dial(Dialer{}, ip)
				require.Equal(t, want, err, ip)
				if err == nil {
					server := l.accept()
					assert.Equal(t, client.RemoteAddr(), server.LocalAddr())
					assert.Equal(t, client.LocalAddr(), server.RemoteAddr())
				}
			}
		})
	}
}

func TestLocalAddress(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	client, err := l.dial(Dialer{Local: netip.MustParseAddrPort("127.0.0.7:0")}, "127.0.0.1")
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.7", l.accept().RemoteAddr().Addr().String())

	_, err = l.dial(Dialer{Local: client.LocalAddr()}, "127.0.0.1")
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	chosen := l.at("127.0.0.8") // no other test has that one
	client, err = l.dial(Dialer{Local: chosen}, "127.0.0.1")
	require.NoError(t, err)
	assert.Equal(t, chosen, client.LocalAddr())
	assert.Equal(t, chosen, l.accept().RemoteAddr())
	_, err = l.dial(Dialer{Local: netip.MustParseAddrPort("203.0.113.9:0")}, "127.0.0.1")
	require.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
}

func TestListenerHoldsTheTCPPort(t *testing.T) {
	// An earlier server's connection lingers on the port.
	earlier, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := earlier.Addr().String()
	client, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer client.Close()
	server, err := earlier.Accept()
	require.NoError(t, err)
	require.NoError(t, errors.Join(server.Close(), earlier.Close()))

	listen(t, address)
	_, err = net.Listen("tcp", address)
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	_, err = net.Dial("tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestSilentDiallersHoldUpNeitherOthersNorClose(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	for range maxPending {
		l.socket()
	}
	client, server := l.pair("127.0.0.1")
	require.ErrorIs(t, receiveFrom(t, l.refusals), errStalled)
	l.Close()
	requireCarries(t, client, server, 10)
	assert.Empty(t, l.refusals, "only the oldest had to make way")
}

func memfd(t *testing.T, size int64, sealWith int) *os.File {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "test")
	t.Cleanup(func() { _ = file.Close() })
	require.NoError(t, file.Truncate(size))
	_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, sealWith)
	require.NoError(t, err)
	return file
}

func TestBadRequestsAreTurnedAway(t *testing.T) {
	l := listen(t, "0.0.0.0:0")
	ring, segmentSize := []byte{byte(minRing)}, int64(minRing.segmentSize())
	good, segment := greeting{ring, l.at("127.0.0.1").String()}.marshal(), memfd(t, segmentSize, seals)
	for _, c := range []struct {
		complaint string
		packet    []byte
		files     []*os.File
	}{
		{"exactly one segment", good, nil},
		{"exactly one segment", good, []*os.File{segment, segment}},
		{"exactly one segment", good, []*os.File{segment, segment, segment}},
		{"not a sealed memfd", good, []*os.File{memfd(t, segmentSize, unix.F_SEAL_GROW|unix.F_SEAL_SEAL)}},
		{"has 4096 bytes", good, []*os.File{memfd(t, 4096, seals)}},
		{"mmap", good, []*os.File{memfd(t, segmentSize, seals|unix.F_SEAL_WRITE)}},
		{"does not speak shm", []byte("GET / HTTP/1.1"), []*os.File{segment}},
		{"cut short", good[:len(magic)+2], []*os.File{segment}},
		{"rings are not", greeting{}.marshal(), []*os.File{segment}},
		{"rings are not", greeting{fields: []byte{byte(minRing - 1)}}.marshal(), []*os.File{segment}},
		{"rings are not", greeting{fields: []byte{byte(maxRing + 1)}}.marshal(), []*os.File{segment}},
		{"not an ip:port", greeting{ring, "nowhere"}.marshal(), []*os.File{segment}},
		{"does not serve", greeting{ring, l.at("::1").String()}.marshal(), []*os.File{segment}},
		{"not one of this host's", greeting{ring, l.at("203.0.113.9").String()}.marshal(), []*os.File{segment}},
	} {
		var rights []byte
		if c.files != nil {
			var fds []int
			for _, file := range c.files {
				fds = append(fds, int(file.Fd()))
			}
			rights = unix.UnixRights(fds...)
		}
		socket, _ := l.socket()
		_, _, err := socket.WriteMsgUnix(c.packet, rights, nil)
		require.NoError(t, err)
		require.ErrorContains(t, receiveFrom(t, l.refusals), c.complaint)

		err = readReply(socket)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.ErrorContains(t, err, c.complaint)
	}
	client, server := l.pair("127.0.0.1")
	requireCarries(t, client, server, 10)
}

func TestOtherVersionIsToldToUpgradeInItsOwn(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	socket, _ := l.socket()
	require.NoError(t, sendWithFile(socket, []byte(magic+"\x01\x00"), memfd(t, 4096, seals)))
	require.ErrorContains(t, receiveFrom(t, l.refusals), "version 1")
	reply, err := io.ReadAll(socket)
	require.NoError(t, err)
	assert.Regexp(t, "^"+magic+"\x01\x00.*upgrade", string(reply))
	_, err = parseGreeting(reply)
	require.ErrorContains(t, err, "upgrade")
}

// exposedPair returns a connection on a trunk of its own, whose segment the test can reach.
// That mapping outlasts the client's.
func (l testListener) exposedPair() (client, server *trunk.Stream, exposed segment, ringBoth func()) {
	socket, local := l.socket()
	c, err := request(l.t.Context(), socket, minRing, local, l.Addr())
	require.NoError(l.t, err)
	size := uintptr(minRing.segmentSize())
	again, err := unix.MremapPtr(unsafe.Pointer(&c.segment.bytes[0]), 0, nil, size, unix.MREMAP_MAYMOVE)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, unix.MunmapPtr(again, size)) })

	client, err = new(trunk.Dialer[int]).Dial(l.t.Context(), 0, trunk.Request{
		Dedicated: true, Attempt: transport.SoleAttempt,
		Connect: func(context.Context) (trunk.Carrier, error) { return c, nil },
	})
	require.NoError(l.t, err)
	return l.adopt(client), l.accept(), segment{unsafe.Slice((*byte)(again), size), minRing}, func() {
		c.ring()
		c.Complete(nil)
	}
}

func TestScribblingHarmsOneTrunk(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	bystander, itsPeer := l.pair("127.0.0.1")
	for seed := range byte(24) {
		client, server, exposed, ringBoth := l.exposedPair()
		requireCarries(t, client, server, 1<<(seed%22))

		var using sync.WaitGroup
		for _, s := range []*trunk.Stream{client, server} {
			using.Go(func() {
				_, err := io.Copy(io.Discard, struct{ io.Reader }{s})
				assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			})
			using.Go(func() {
				var err error
				for block := make([]byte, 1<<(seed%18)); err == nil; {
					_, err = s.Write(block)
				}
				assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			})
		}
		ended := make(chan struct{})
		go func() {
			using.Wait()
			close(ended)
		}()
		// The ends may write over the damage before they see it.
		for noise, running := rand.NewChaCha8([32]byte{seed}), true; running; {
			_, _ = noise.Read(exposed.bytes[wordsSize:])
			_, _ = noise.Read(exposed.bytes[:wordsSize])
			ringBoth()
			select {
			case <-ended:
				running = false
			case <-time.After(time.Millisecond):
			}
		}
		requireCarries(t, bystander, itsPeer, 1000)
	}
}

func TestScribblingSaysSo(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	for complaint, scribble := range map[string]func(ring []byte, head *atomic.Uint32){
		errDamaged.Cause: func(ring []byte, head *atomic.Uint32) { head.Add(uint32(len(ring) + 1)) },
		"unknown type": func(ring []byte, head *atomic.Uint32) {
			copy(ring[head.Load():], "junkjunk")
			head.Add(trunk.HeaderSize)
		},
	} {
		client, server, exposed, ringBoth := l.exposedPair()
		scribble(exposed.ringOf(listeningSide), &exposed.wordsOf(listeningSide).head)
		ringBoth()
		_, err := server.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.EPROTO)
		require.ErrorContains(t, err, complaint)
		require.ErrorContains(t, receiveFrom(t, l.refusals), complaint)
		_, err = client.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}
}
