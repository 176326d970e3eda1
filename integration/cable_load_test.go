//go:build linux

package integration

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// A loadService is one end of a load, in an agent. So each end has a process to itself, with no
// privilege and with counters of its own. The dialler checks every byte that the listener echoes.
type loadService struct {
	network
	stop  atomic.Bool
	flows sync.WaitGroup

	mu       sync.Mutex
	conns    []net.Conn
	through  []time.Time // for each that was dialled, when its latest echoed piece was written
	longest  time.Duration
	failures []string
	log      bytes.Buffer
}

// The names of the services. The second shows what TCP does on the same path.
const libraryEcho, tcpEcho = "LibraryEcho", "TCPEcho"

func registerEchoServices(server *rpc.Server) error {
	library := new(loadService)
	library.network = libraryNetwork("", rconn.RDMA, rconn.Config{Logger: slog.New(slog.NewTextHandler(echoLog{library}, nil))}).patient()
	return errors.Join(server.RegisterName(libraryEcho, library), server.RegisterName(tcpEcho, &loadService{network: packageNet}))
}

type echoLog struct{ *loadService }

func (s echoLog) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *loadService) note(err error) {
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failures = append(s.failures, err.Error())
	}
}

func (s *loadService) Listen(address string, port *string) error {
	l, err := s.listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	*port = portOf(l.Addr())
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			s.mu.Lock()
			s.conns = append(s.conns, conn)
			s.mu.Unlock()
			go func() { s.note(errors.Join(failureOf(io.Copy(conn, conn)), conn.Close())) }()
		}
	}()
	return nil
}

// An EchoRequest adds connections. Rest is the longest time between the writes of one.
type EchoRequest struct {
	Address     string
	Connections int
	Rest        time.Duration
}

func (s *loadService) Dial(request EchoRequest, _ *struct{}) error {
	var dials sync.WaitGroup
	for range request.Connections {
		dials.Go(func() { s.note(s.startFlow(request)) })
	}
	dials.Wait()
	return nil
}

func (s *loadService) startFlow(request EchoRequest) error {
	conn, err := s.dial(context.Background(), "tcp", request.Address)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	flow, inFlight := len(s.conns), make(chan piece, 16)
	s.conns, s.through = append(s.conns, conn), append(s.through, time.Time{})
	s.flows.Go(func() { s.write(conn.(halfCloser), flow, request.Rest, inFlight) })
	s.flows.Go(func() { s.note(errors.Join(s.read(conn, flow, inFlight), conn.Close())) })
	return nil
}

type piece struct {
	bytes   []byte
	written time.Time
}

// write leaves it to read to report a failure.
func (s *loadService) write(conn halfCloser, flow int, rest time.Duration, inFlight chan<- piece) {
	defer close(inFlight)
	source := rand.NewChaCha8([32]byte{byte(flow)})
	for random := rand.New(source); !s.stop.Load(); time.Sleep(time.Duration(random.Int64N(int64(rest) + 1))) {
		next := make([]byte, 1+random.IntN(1<<random.IntN(16)))
		_, _ = source.Read(next)
		inFlight <- piece{next, time.Now()}
		if _, err := conn.Write(next); err != nil {
			return
		}
	}
	_ = conn.CloseWrite()
}

func (s *loadService) read(conn net.Conn, flow int, inFlight <-chan piece) error {
	for want := range inFlight {
		got, begun := make([]byte, len(want.bytes)), time.Now()
		if _, err := io.ReadFull(conn, got); err != nil {
			return err
		} else if !bytes.Equal(got, want.bytes) {
			return errCorrupted
		}
		s.mu.Lock()
		s.longest, s.through[flow] = max(s.longest, time.Since(begun)), want.written
		s.mu.Unlock()
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errCorrupted)
	}
	return nil
}

// Finish returns when all that was written has come back, and then EOF.
func (s *loadService) Finish(struct{}, *struct{}) error {
	s.stop.Store(true)
	s.flows.Wait()
	return nil
}

// An EchoReport is the state of one end.
type EchoReport struct {
	// Carriers has each that is in use, as carrierName gives it.
	Carriers []string
	// Through is a time up to which all that was written has come back.
	Through              time.Time
	Failovers, Failbacks int
	Failures             []string
	Log                  string
}

func carrierName(metrics rconn.ConnMetrics) string {
	return fmt.Sprint(metrics.Transport, " ", cmp.Or(string(metrics.Fallback), metrics.Device))
}

func (s *loadService) Report(_ struct{}, report *EchoReport) error {
	metrics := rconn.ProcessMetrics()
	s.mu.Lock()
	defer s.mu.Unlock()
	*report = EchoReport{Failovers: int(metrics.Failovers), Failbacks: int(metrics.Failbacks), Failures: s.failures, Log: s.log.String()}
	for _, conn := range s.conns {
		if name := carrierName(rconn.MetricsOf(conn)); !slices.Contains(report.Carriers, name) {
			report.Carriers = append(report.Carriers, name)
		}
	}
	if len(s.through) > 0 {
		report.Through = slices.MinFunc(s.through, time.Time.Compare)
	}
	return nil
}

// Pause gives the longest wait for an echo since the last call.
func (s *loadService) Pause(_ struct{}, longest *time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	*longest, s.longest = s.longest, 0
	return nil
}

// ResetTCP resets the process's own TCP connections that have the port at either end.
func (*loadService) ResetTCP(port int, count *int) error {
	has := func(address unix.Sockaddr) bool {
		switch address := address.(type) {
		case *unix.SockaddrInet4:
			return address.Port == port
		case *unix.SockaddrInet6:
			return address.Port == port
		}
		return false
	}
	for fd := range 256 {
		local, _ := unix.Getsockname(fd)
		if peer, err := unix.Getpeername(fd); err != nil || !has(local) && !has(peer) {
			continue
		}
		nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC} // see connect(2)
		if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
			return errno
		}
		*count++
	}
	return nil
}
