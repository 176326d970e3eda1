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
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

type testListener struct {
	*Listener
	t        *testing.T
	refusals chan error
}

// listen also requires that the test leave nothing behind.
func listen(t *testing.T, address string) testListener {
	l := testListener{t: t, refusals: make(chan error, 2*backlog)}
	var err error
	l.Listener, err = Listen(netip.MustParseAddrPort(address), ListenOptions{Refused: func(err error) { l.refusals <- err }})
	require.NoError(t, err)
	t.Cleanup(func() {
		l.Close()
		require.EventuallyWithT(t, nothingIsLeft, patience, time.Millisecond)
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
	assert.Zero(t, optionalInUse.Load())
	shared.Lock()
	defer shared.Unlock()
	assert.Zero(t, shared.users)
}

func receiveFrom[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.Fail(t, "nothing came")
	}
	return value
}

func (l testListener) at(ip string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), l.Addr().Port())
}

func (l testListener) dial(d Dialer, ip string) (*qpstream.Stream, error) {
	s, err := d.Dial(l.t.Context(), l.at(ip), transport.SoleAttempt)
	if err == nil {
		l.adopt(s)
	}
	return s, err
}

func (l testListener) accept() *qpstream.Stream { return l.adopt(receiveFrom(l.t, l.Streams())) }

func (l testListener) adopt(s *qpstream.Stream) *qpstream.Stream {
	l.t.Cleanup(s.Reset)
	giveUp := time.Now().Add(patience)
	require.NoError(l.t, errors.Join(s.SetReadDeadline(giveUp), s.SetWriteDeadline(giveUp)))
	return s
}

func (l testListener) pair(ip string) (client, server *qpstream.Stream) {
	client, err := l.dial(Dialer{}, ip)
	require.NoError(l.t, err)
	return client, l.accept()
}

// socket is a dialler that has said nothing yet.
func (l testListener) socket() (*net.UnixConn, netip.AddrPort) {
	socket, local, err := Dialer{}.connect(l.t.Context(), loopback4, l.name)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = socket.Close() })
	return socket, local
}

func requireCarries(t *testing.T, from, to *qpstream.Stream, size int) {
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

func TestEverySizeAroundACell(t *testing.T) {
	client, server := listen(t, "127.0.0.1:0").pair("127.0.0.1")
	for size := 1; size < 3*cellSize; size++ {
		requireCarries(t, client, server, size)
	}
	requireCarries(t, server, client, 3*inboxSize)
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

func TestFullBacklog(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	ports := map[netip.AddrPort]bool{}
	for range backlog {
		client, err := l.dial(Dialer{}, "127.0.0.1")
		require.NoError(t, err)
		ports[client.LocalAddr()] = true
	}
	require.Len(t, ports, backlog)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := Dialer{}.Dial(brief, l.Addr(), transport.SoleAttempt)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	for range backlog {
		require.Contains(t, ports, l.accept().RemoteAddr())
	}
	require.Error(t, receiveFrom(t, l.refusals), "the dial that gave up must not be accepted")
	client, server := l.pair("127.0.0.1")
	requireCarries(t, client, server, 10)
}

func TestSilentDiallersHoldUpNeitherOthersNorClose(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	for range backlog - 1 {
		l.socket()
	}
	client, server := l.pair("127.0.0.1")
	l.Close()
	requireCarries(t, client, server, 10)
	assert.Empty(t, l.refusals)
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
	hello := rsocket.Hello{Credits: 1, Table: rsocket.Buffer{Length: rsocket.TableEntries}, First: rsocket.Buffer{Length: 1}}.Marshal()
	good, segment := greeting{hello, l.at("127.0.0.1").String()}.marshal(), newSegment(t)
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
		{"version 9", []byte(magic + "\x09\x00"), []*os.File{segment}},
		{"cut short", good[:20], []*os.File{segment}},
		{"private data", greeting{hello[:9], ""}.marshal(), []*os.File{segment}},
		{"does not serve", greeting{hello, l.at("::1").String()}.marshal(), []*os.File{segment}},
		{"not one of this host's", greeting{hello, l.at("203.0.113.9").String()}.marshal(), []*os.File{segment}},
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

		err = (&connector{socket: socket}).readReply(nil)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.ErrorContains(t, err, c.complaint)
	}
	client, server := l.pair("127.0.0.1")
	requireCarries(t, client, server, 10)
}

// exposedPair returns a connection whose client's segment the test can reach. A
// mapping of its own outlasts the client's.
func (l testListener) exposedPair() (client, server *qpstream.Stream, c *connector, segment []byte) {
	socket, local := l.socket()
	c = newConnector(socket, diallingSide, qpstream.Sizes{})
	c.local, c.remote = local, l.Addr()
	client, err := c.request(context.Background(), transport.SoleAttempt.Claim)
	require.NoError(l.t, err)

	again, err := unix.MremapPtr(unsafe.Pointer(&c.segment[0]), 0, nil, segmentSize, unix.MREMAP_MAYMOVE)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, unix.MunmapPtr(again, segmentSize)) })
	c.start(client, 0)
	return l.adopt(client), l.accept(), c, unsafe.Slice((*byte)(again), segmentSize)
}

func TestScribblingHarmsOneConnection(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	bystander, itsPeer := l.pair("127.0.0.1")
	for seed := range byte(24) {
		client, server, c, segment := l.exposedPair()
		requireCarries(t, client, server, 1<<(seed%22))

		var using sync.WaitGroup
		for _, s := range []*qpstream.Stream{client, server} {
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
		// The windows and their tables, and last the mailboxes.
		noise := rand.NewChaCha8([32]byte{seed})
		for _, at := range []int{arenaAt, inboxSize + arenaAt, 0, inboxSize} {
			discard(segment[at:][:arenaAt])
			_, _ = noise.Read(segment[at:][:arenaAt])
		}
		c.ring()
		using.Wait()
		requireCarries(t, bystander, itsPeer, 1000)
	}
}

func TestScribblingSaysSo(t *testing.T) {
	client, server, c, segment := listen(t, "127.0.0.1:0").exposedPair()
	copy(segment[inboxSize+unsafe.Offsetof(mailbox{}.cells):], strings.Repeat("junk", cellSize))
	c.ring()
	_, err := server.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.ErrorContains(t, err, errScribbled.Error())
	_, err = client.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
}
