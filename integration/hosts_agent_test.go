//go:build linux

package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/remote"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() { roles["agent"] = serveAgent }

// serveAgent serves the socket that is its standard input, until that closes.
// Only in a throw-away guest does it dial, or run commands.
func serveAgent([]string) error {
	control, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	inGuest := os.Getenv(testbed.Env) != ""
	server := rpc.NewServer()
	err = server.Register(&remote.Agent{MayDial: inGuest})
	if inGuest {
		err = errors.Join(err, server.RegisterName("Guest", guestService{}), registerEchoServices(server), registerRaftNode(server))
	}
	if err == nil {
		server.ServeConn(lifeline{control})
	}
	return err
}

// A lifeline ends the process with the connection. Left alone, net/rpc would wait
// for calls that are blocked for good.
type lifeline struct{ net.Conn }

func (l lifeline) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, nil
}

// agentCommand is an agent in a process of its own, so that it can be killed and
// shares nothing with the test.
func agentCommand(control *os.File) *exec.Cmd {
	self, err := os.Executable()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.Err = append(os.Environ(), roleVariable+"=agent"), control, os.Stderr, err
	return cmd
}

// runAgent serves a connection, which it takes over.
func runAgent(conn *net.TCPConn) error {
	control, err := conn.File()
	if err = errors.Join(err, conn.Close()); err != nil {
		return err
	}
	cmd := agentCommand(control)
	if err := errors.Join(cmd.Start(), control.Close()); err != nil {
		return err
	}
	return cmd.Wait()
}

// guestService is what an agent does to its guest.
type guestService struct{}

func (guestService) PID(_ struct{}, pid *int) error {
	*pid = os.Getpid()
	return nil
}

func (guestService) Signal(pidAndSignal [2]int, _ *struct{}) error {
	return syscall.Kill(pidAndSignal[0], syscall.Signal(pidAndSignal[1]))
}

func (guestService) DropRoot(memlock int, _ *struct{}) error { return dropRoot(strconv.Itoa(memlock)) }

func (guestService) Run(commandLine string, output *string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return runCommand(ctx, commandLine, output)
}

// RunSuite sets no limit, because the suite bounds each of its own waits.
func (guestService) RunSuite(commandLine string, output *string) error {
	return runCommand(context.Background(), commandLine, output)
}

func runCommand(ctx context.Context, commandLine string, output *string) error {
	words := strings.Fields(commandLine)
	printed, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput()
	if *output = string(printed); err != nil {
		return fmt.Errorf("%s: %w\n%s", commandLine, err, printed)
	}
	return nil
}

// An agent is a test's hold on such a process.
type agent struct{ remote.Host }

func newAgent(t testing.TB, control net.Conn) agent {
	a := agent{remote.Host{Control: rpc.NewClient(control), Patience: patience}}
	t.Cleanup(func() { _ = a.Control.Close() })
	return a
}

func (a agent) ask(t testing.TB, method string, request, reply any) {
	t.Helper()
	require.NoError(t, inBackground(func() error { return a.Control.Call("Guest."+method, request, reply) })())
}

func (a agent) pid(t testing.TB) (pid int) {
	a.ask(t, "PID", struct{}{}, &pid)
	return pid
}

func (a agent) signal(t testing.TB, pid int, signal syscall.Signal) {
	a.ask(t, "Signal", [2]int{pid, int(signal)}, nil)
}

func (a agent) dropRoot(t testing.TB, memlock int) { a.ask(t, "DropRoot", memlock, nil) }

func (a agent) run(t testing.TB, commandLine string) (output string) {
	t.Helper()
	a.ask(t, "Run", commandLine, &output)
	return output
}

// listener takes the given transports, or by default RDMA and TCP.
func (a agent) listener(t testing.TB, address string, transports ...rconn.Transport) *remote.Listener {
	t.Helper()
	l, err := a.Listen(remote.Options{Transports: transports}, "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// network dials here, and listens where the agent is.
func (a agent) network(host, dialHost string, transport rconn.Transport) network {
	local := libraryNetwork(host, transport, only(transport))
	return network{
		host: host, dialHost: dialHost, transport: transport, dial: local.dial, hooked: local.hooked,
		listen: func(_ context.Context, network, address string) (net.Listener, error) {
			l, err := a.Listen(remote.Options{Transports: []rconn.Transport{transport}}, network, address)
			if err != nil {
				return nil, err
			}
			return l, nil
		},
	}
}
