package integration

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// patience bounds every wait. It is no measure of speed: an emulated guest under
// the race detector is very slow. A test that is long renews it as it makes progress.
const patience = time.Minute

// renew gives connections a new deadline, of the usual patience.
func renew(t testing.TB, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	}
}

func TestMain(m *testing.M) {
	if name := os.Getenv(roleVariable); name != "" {
		if err := roles[name](os.Args[1:]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func needKernel(t testing.TB) {
	if os.Getenv(testbed.Env) == "" {
		leaveOut(t, "the TestKernel tests need Soft-RoCE; `go run ./integration/check` runs them in a guest")
	}
}

// told holds the reasons that leaveOut has given.
var told sync.Map

func leaveOut(t testing.TB, why string) {
	if _, again := told.LoadOrStore(why, true); !again {
		tellUser("left out: " + why)
	}
	t.Skip("left out: " + why)
}

// tellUser writes to the go command's own error output, because without -v it
// hides all that a passing package prints.
func tellUser(line string) {
	parent := fmt.Sprintf("/proc/%d/", os.Getppid())
	if name, _ := os.ReadFile(parent + "comm"); testing.Verbose() || string(name) != "go\n" {
		return
	}
	// In a regular file, the go command would write over our line.
	if info, err := os.Stat(parent + "fd/2"); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) == 0 {
		return
	}
	if stderr, err := os.OpenFile(parent+"fd/2", os.O_WRONLY, 0); err == nil {
		fmt.Fprintln(stderr, line)
		_ = stderr.Close()
	}
}

// roleVariable makes the test binary play one of the roles, as another process.
const roleVariable = "RCONN_TEST_ROLE"

var roles = map[string]func(args []string) error{}

// A process is a program that a test has started. It is killed with the test,
// or once the test has waited too long for it.
type process struct {
	t      testing.TB
	cmd    *exec.Cmd
	kill   context.CancelFunc
	stdout *bufio.Reader
	stderr strings.Builder
}

func startRole(t testing.TB, role string, args ...string) *process {
	self, err := os.Executable()
	require.NoError(t, err)
	return start(t, []string{roleVariable + "=" + role}, self, args...)
}

func startProgram(t testing.TB, program string, args ...string) *process {
	return start(t, nil, program, args...)
}

func start(t testing.TB, env []string, program string, args ...string) *process {
	ctx, kill := context.WithCancel(t.Context())
	p := &process{t: t, cmd: exec.CommandContext(ctx, program, args...), kill: kill}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), env...), &p.stderr
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	// Its children may hold the pipes open after its death.
	context.AfterFunc(ctx, func() { _ = stdout.Close() })
	p.stdout, p.cmd.WaitDelay = bufio.NewReader(stdout), patience/10
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // the test's context has ended, which kills it
	return p
}

// requireRDMACore shows which version a C program has really loaded. It must still be running.
func (p *process) requireRDMACore() {
	require.NoError(p.t, testbed.ChosenRDMACore().VerifyProcess(p.cmd.Process.Pid), "%v", p.cmd)
}

// watch kills the process unless the timer is stopped in time.
func (p *process) watch() *time.Timer { return time.AfterFunc(patience, p.kill) }

// line returns the next line that the process prints.
func (p *process) line() string {
	defer p.watch().Stop()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		require.Failf(p.t, "no output", "%v ended with %v: %s", p.cmd, p.cmd.Wait(), &p.stderr)
	}
	return strings.TrimSpace(line)
}

// finish requires success, and returns the rest of the output.
func (p *process) finish() string {
	defer p.watch().Stop()
	var rest strings.Builder
	_, _ = p.stdout.WriteTo(&rest)
	err := p.cmd.Wait()
	require.NoError(p.t, err, "%v\n%s%s", p.cmd, &rest, &p.stderr)
	return rest.String()
}

func run(t testing.TB, commandLine string) string {
	words := strings.Fields(commandLine)
	return startProgram(t, words[0], words[1:]...).finish()
}

// setSysctl changes a setting of the guest's kernel until the test ends.
func setSysctl(t testing.TB, name, value string) {
	file := "/proc/sys/" + name
	usual, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte(value), 0))
	t.Cleanup(func() { require.NoError(t, os.WriteFile(file, usual, 0)) })
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually retries a check until it has no complaint.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	giveUp := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(giveUp) {
			require.NoError(t, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// inBackground runs work, and returns a function that waits for its error.
func inBackground(work func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return func() error {
		select {
		case err := <-result:
			return err
		case <-time.After(patience):
			return fmt.Errorf("still blocked after %v", patience)
		}
	}
}
