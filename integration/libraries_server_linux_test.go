package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A database is one of Debian's servers, on a TCP port of the loopback interface.
type database struct {
	t          *testing.T
	dir        string
	address    string
	program    string
	args       []string // from the zeroth
	stopSignal os.Signal
	ended      <-chan error
	process    *os.Process
}

// databaseHost is not where dials come from, so none takes the port during a restart.
const databaseHost = "127.0.0.2"

// databaseUser, nobody, runs the servers if we are root, whom PostgreSQL refuses.
var databaseUser = syscall.Credential{Uid: 65534, Gid: 65534}

func newDatabase(t *testing.T, program string, stopSignal os.Signal) *database {
	dir, err := os.MkdirTemp("", "rdmaconn-database") // t.TempDir is closed to other users
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(dir, int(databaseUser.Uid), int(databaseUser.Gid)))
	}
	free := packageNet.listenerAt(t, net.JoinHostPort(databaseHost, "0"))
	require.NoError(t, free.Close())

	d := &database{t: t, dir: dir, address: free.Addr().String(), program: program, stopSignal: stopSignal}
	t.Cleanup(d.stop)
	return d
}

func (d *database) port() string {
	_, port, _ := net.SplitHostPort(d.address)
	return port
}

func (d *database) command(program string, args ...string) *exec.Cmd {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() == 0 {
		attributes.Credential = &databaseUser
	}
	return &exec.Cmd{Path: program, Args: args, Dir: d.dir, Env: []string{"LC_ALL=C"}, SysProcAttr: attributes}
}

// launch starts a command from a thread that outlives it, as Pdeathsig needs.
func launch(cmd *exec.Cmd) (ended <-chan error, err error) {
	results := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if results <- err; err == nil {
			results <- cmd.Wait()
		}
	}()
	return results, <-results
}

func (d *database) start() {
	log, err := os.Create(filepath.Join(d.dir, "log"))
	require.NoError(d.t, err)
	defer log.Close()
	cmd := d.command(d.program, d.args...)
	cmd.Stdout, cmd.Stderr = log, log
	d.ended, err = launch(cmd)
	require.NoError(d.t, err)
	d.process = cmd.Process

	eventually(d.t, func() error {
		said, err := os.ReadFile(log.Name())
		if !bytes.Contains(bytes.ToLower(said), []byte("ready to accept connections")) {
			require.Empty(d.t, d.ended, "%v has ended:\n%s", cmd, said)
			return errors.Join(err, fmt.Errorf("%v is not ready:\n%s", cmd, said))
		}
		return nil
	})
}

func (d *database) stop() {
	if d.process != nil {
		_ = d.process.Signal(d.stopSignal) // if it has ended, Wait says why
		d.process = nil
		require.NoError(d.t, inBackground(func() error { return <-d.ended })())
	}
}

// A databaseProxy passes a listener's connections on to a TCP server.
type databaseProxy struct {
	address string

	mu             sync.Mutex
	accepted, open int
}

func startDatabaseProxy(t *testing.T, l net.Listener, d *database) *databaseProxy {
	p := &databaseProxy{address: l.Addr().String()}
	serving := inBackground(func() error {
		for {
			front, err := l.Accept()
			if err != nil {
				return err
			}
			p.count(1, 1)
			go func() {
				defer p.count(0, -1)
				relayToDatabase(front, d.address)
			}()
		}
	})
	t.Cleanup(func() {
		require.NoError(t, l.Close())
		require.ErrorIs(t, serving(), net.ErrClosed)
		p.awaitNoneOpen(t)
	})
	return p
}

// relayToDatabase closes both ends when either ends: these protocols have no half-close.
func relayToDatabase(front net.Conn, address string) {
	back, err := net.Dial("tcp", address)
	if err != nil {
		_ = front.Close()
		return
	}
	var copying sync.WaitGroup
	for to, from := range map[net.Conn]net.Conn{front: back, back: front} {
		copying.Go(func() {
			_, _ = io.Copy(to, from) // the client sees what failed
			_ = to.Close()
		})
	}
	copying.Wait()
}

func (p *databaseProxy) count(moreAccepted, moreOpen int) (accepted, open int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted += moreAccepted
	p.open += moreOpen
	return p.accepted, p.open
}

func (p *databaseProxy) connections() int {
	accepted, _ := p.count(0, 0)
	return accepted
}

func (p *databaseProxy) awaitNoneOpen(t *testing.T) {
	eventually(t, func() error {
		if _, open := p.count(0, 0); open > 0 {
			return fmt.Errorf("the proxy has %d connections open", open)
		}
		return nil
	})
}

// restartUnder leaves the proxy's clients with connections whose other end has closed.
func (d *database) restartUnder(t *testing.T, p *databaseProxy) {
	d.stop()
	p.awaitNoneOpen(t)
	d.start()
}
