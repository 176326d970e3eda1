//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// A process is a running program. It is killed when its context ends, or we do.
type process struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
}

func startProcess(ctx context.Context, env []string, program string, args ...string) (p *process, err error) {
	p = &process{cmd: exec.CommandContext(ctx, program, args...)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), env...), &p.stderr
	p.cmd.SysProcAttr = processAttributes()
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.stdout = bufio.NewReader(stdout)
	return p, p.cmd.Start()
}

// processAttributes take root away in a guest.
func processAttributes() *syscall.SysProcAttr {
	const nobody = 65534
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if testbed.Node(os.Getenv(testbed.NodeEnv)) != "" {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}

// tell leaves it to line to say why the process has died.
func (p *process) tell(line string) { fmt.Fprintln(p.stdin, line) }

// line returns the next line that the process prints.
func (p *process) line() (string, error) {
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		_, failure := p.finish()
		return "", errors.Join(fmt.Errorf("%v stopped printing", p.cmd), failure)
	}
	return strings.TrimSpace(line), nil
}

// finish closes the input, waits for success, and returns the rest of the output.
func (p *process) finish() ([]byte, error) {
	_ = p.stdin.Close() // the process may have ended
	rest, err := io.ReadAll(p.stdout)
	if err = errors.Join(err, p.cmd.Wait()); err != nil {
		return nil, fmt.Errorf("%v: %w\n%s%s", p.cmd, err, rest, &p.stderr)
	}
	return rest, nil
}

// cpuTime returns what all threads of a running process have used so far.
func (p *process) cpuTime() (time.Duration, error) {
	const schedulerClock = 2 // the kernel's CPUCLOCK_SCHED
	var used unix.Timespec
	err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}
