package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() { roles["restarting server"] = restartingServer }

// The ways in which a restarting server gets its socket.
const ownSocket, reusedPort, inheritedSocket = "own", "reused", "inherited"

// restartingServer takes that way, its transports and its address. It tells each client its
// process ID, and then repeats each of the client's commands when it has carried that out.
func restartingServer(args []string) error {
	if os.Getenv(testbed.Env) != "" && os.Getuid() == 0 {
		if err := dropRoot(strconv.Itoa(8 << 20)); err != nil {
			return err
		}
	}
	l, err := openRestarting(args[0], only(rconn.Transport(args[1])), args[2])
	if err != nil {
		return err
	}
	fmt.Println(os.Getpid(), l.Addr())
	commands := map[string]func() error{
		"ping\n":  func() error { return nil },
		"close\n": l.Close,
		"start\n": func() error { return startSuccessor(l.(*listener.Listener), args[1:]) },
	}
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			time.Sleep(10 * patience) // its connections go on until the test kills it
			return nil
		} else if err != nil {
			return err
		}
		go obey(conn, commands)
		time.Sleep(time.Millisecond) // so that Close finds connections waiting
	}
}

func openRestarting(way string, config rconn.Config, address string) (net.Listener, error) {
	switch way {
	case inheritedSocket:
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // until the parent has ended
			os.Exit(0)
		}()
		file := os.NewFile(3, "socket")
		defer file.Close()
		socket, err := net.FileListener(file)
		if err != nil {
			return nil, err
		}
		return (*listener.Config)(&config).From(socket.(*net.TCPListener))
	case reusedPort:
		config.Control = reusePort
	}
	return (*listener.Config)(&config).Listen(context.Background(), "tcp", address)
}

func startSuccessor(l *listener.Listener, args []string) error {
	file, err := l.File()
	if err != nil {
		return err
	}
	defer file.Close()
	successor := exec.Command("/proc/self/exe", append([]string{inheritedSocket}, args...)...)
	successor.ExtraFiles, successor.Stdout, successor.Stderr = []*os.File{file}, os.Stdout, os.Stderr
	if _, err := successor.StdinPipe(); err != nil {
		return err
	}
	if err := successor.Start(); err != nil {
		return err
	}
	go successor.Wait() //nolint:errcheck // it only keeps the pipe open
	return nil
}

// obey ends the process at any other bytes, such as a control connection's greeting.
func obey(conn net.Conn, commands map[string]func() error) {
	defer conn.Close()
	fmt.Fprintln(conn, os.Getpid())
	lines := bufio.NewReader(conn)
	for line, _ := lines.ReadString('\n'); line != ""; line, _ = lines.ReadString('\n') {
		if commands[line] == nil {
			panic(fmt.Sprintf("a client has sent %q", line))
		}
		if err := commands[line](); err != nil {
			panic(err)
		}
		_, _ = io.WriteString(conn, line) // the client misses it if that matters
	}
}

// A serverConn is a client's connection to a restarting server.
type serverConn struct {
	net.Conn
	lines *bufio.Reader
	pid   string
}

func dialRestarting(ctx context.Context, dial dialFunc, address string) (*serverConn, error) {
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &serverConn{Conn: conn, lines: bufio.NewReader(conn)}
	if err = c.SetDeadline(time.Now().Add(patience)); err == nil {
		c.pid, err = c.lines.ReadString('\n')
	}
	if c.pid = strings.TrimSpace(c.pid); err == nil {
		err = c.do("ping")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("on %v: %w", transportOf(conn), err), conn.Close())
	}
	return c, nil
}

func (c *serverConn) do(command string) error {
	if _, err := fmt.Fprintln(c, command); err != nil {
		return err
	}
	_, err := c.lines.ReadString('\n')
	return err
}

// awaitServer dials until it reaches the process on the network's transport.
func (n network) awaitServer(t *testing.T, address, pid string) (found *serverConn) {
	eventually(t, func() error {
		c, err := dialRestarting(t.Context(), n.dial, address)
		require.NoError(t, err)
		if transportOf(c.Conn) != n.transport || c.pid != pid {
			return errors.Join(fmt.Errorf("it reaches %s on %v", c.pid, transportOf(c.Conn)), c.Close())
		}
		closeAtEnd(t, c)
		found = c
		return nil
	})
	return found
}

func pidAndAddress(server *process) (pid, address string) {
	pid, address, _ = strings.Cut(server.line(), " ")
	return pid, address
}

// withTCP is a network that has TCP behind the transport.
func withTCP(host string, transport rconn.Transport, dedicated bool) network {
	return libraryNetwork(host, transport, rconn.Config{Transports: []rconn.Transport{transport, rconn.TCP}, Dedicated: dedicated})
}

func restartUnderDials(t *testing.T, host string, transport rconn.Transport, restarts int) {
	const maxDials = 20_000
	n := withTCP(host, transport, false)
	first := startRole(t, "restarting server", ownSocket, string(transport)+",tcp", host+":0")
	pid, address := pidAndAddress(first)
	open := []*serverConn{n.awaitServer(t, address, pid)}

	var (
		diallers sync.WaitGroup
		done     atomic.Bool
		dials    atomic.Int32
	)
	defer diallers.Wait()
	defer done.Store(true)
	for _, dial := range []dialFunc{n.dial, n.dial, n.dial, n.dial, withTCP(host, transport, true).dial, packageNet.dial} {
		diallers.Go(func() {
			for !done.Load() && dials.Add(1) < maxDials {
				c, err := dialRestarting(t.Context(), dial, address)
				if !assert.NoError(t, err) || !assert.NoError(t, c.Close()) {
					return
				}
			}
		})
	}
	for range restarts {
		old := open[len(open)-1]
		require.NoError(t, old.do("start"))
		pid, _ = pidAndAddress(first)
		packageNet.awaitServer(t, address, pid) // both are accepting
		closed := time.Now()
		require.NoError(t, old.do("close"))
		open = append(open, n.awaitServer(t, address, pid))
		t.Logf("on %v again %v after Close was called, and %d dials", transport, time.Since(closed).Round(time.Millisecond), dials.Load())
	}
	for _, c := range open {
		require.NoError(t, c.do("ping"))
		assert.Equal(t, transport, transportOf(c.Conn))
	}
	assert.Less(t, int(dials.Load()), maxDials, "the dials have ended too soon")
}

func TestSharedMemoryRestartUnderDials(t *testing.T) { restartUnderDials(t, "127.0.0.1", rconn.SHM, 3) }

func TestKernelRestartUnderDials(t *testing.T) {
	needKernel(t)
	restarts := 1
	if fullRun {
		restarts = 10
	}
	restartUnderDials(t, testbed.IPv4, rconn.RDMA, restarts)
}

// balance has two processes listen on one port, and returns each one's connections.
func balance(t *testing.T, n network) (first, second []*serverConn, address string) {
	const dials = 32
	transports := string(n.transport) + ",tcp"
	firstPID, address := pidAndAddress(startRole(t, "restarting server", reusedPort, transports, n.host+":0"))
	startRole(t, "restarting server", reusedPort, transports, address).line()
	for range dials {
		c, err := dialRestarting(t.Context(), n.dial, address)
		require.NoError(t, err)
		if closeAtEnd(t, c); c.pid == firstPID {
			first = append(first, c)
		} else {
			second = append(second, c)
		}
	}
	require.Greater(t, min(len(first), len(second)), 2, "by chance, once in four million runs")
	return first, second, address
}

func TestSharedMemoryLeavesAReusedPortBalanced(t *testing.T) {
	balance(t, withTCP("127.0.0.1", rconn.SHM, false))
}

func TestKernelReusedPortStaysBalanced(t *testing.T) {
	b := guestLab(t)
	if !inOwnProcess(t) { // where no earlier trunk comes to its end
		return
	}
	first, second, address := balance(t, b.network)
	for _, c := range second {
		requireCause(t, fallback.TCPElsewhere, fallback.ReasonOf(c.Conn))
	}
	onRDMA := 0
	for _, c := range first {
		if transportOf(c.Conn) == rconn.RDMA { // a busy guest can miss a control connection
			onRDMA++
		}
	}
	t.Logf("%d of the first process's %d connections are on RDMA, and the second has %d", onRDMA, len(first), len(second))
	require.Greater(t, onRDMA, 1)
	eventually(t, func() error {
		if found := b.queuePairs(); found != 2*onRDMA {
			return fmt.Errorf("%d connections have %d queue pairs", onRDMA, found)
		}
		return nil
	})

	require.NoError(t, first[0].do("close"))
	b.awaitServer(t, address, second[0].pid)
}
