package integration

import (
	"errors"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const canStopProcesses = true

// stop returns once every thread of the process has stopped.
func (p *process) stop() (resume func()) {
	require.NoError(p.t, p.cmd.Process.Signal(unix.SIGSTOP))
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil)
	}
	require.NoError(p.t, err)
	return func() { require.NoError(p.t, p.cmd.Process.Signal(unix.SIGCONT)) }
}
