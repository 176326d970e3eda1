//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

const agentAddress = testbed.PeerPlainIPv4 + ":7000"

// serveAsAgent runs the second guest. Each connection brings a job, and is then its worker's
// input and output.
func serveAsAgent() error {
	l, err := net.Listen("tcp", agentAddress)
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			go runForPeer(conn)
		}
	}
	return err
}

func runForPeer(conn net.Conn) {
	defer conn.Close()
	input := bufio.NewReader(conn)
	job, err := input.ReadString('\n')
	if err == nil {
		worker := exec.Command(os.Args[0])
		worker.Env, worker.SysProcAttr = append(os.Environ(), jobVariable+"="+job), processAttributes()
		worker.Stdin, worker.Stdout, worker.Stderr = input, conn, os.Stderr
		err = worker.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
}

// A remote worker is one in the second guest.
type remote struct {
	*net.TCPConn
	output *bufio.Reader
}

func startRemote(ctx context.Context, job string) (worker, error) {
	for ; ; time.Sleep(200 * time.Millisecond) { // it may still be booting
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", agentAddress)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			r := remote{conn.(*net.TCPConn), bufio.NewReader(conn)}
			r.tell(job)
			return r, nil
		} else if ctx.Err() != nil {
			return nil, err
		}
	}
}

func (r remote) tell(line string) { fmt.Fprintln(r, line) }

func (r remote) line() (string, error) {
	line, err := r.output.ReadString('\n')
	return strings.TrimSpace(line), err
}

func (r remote) finish() ([]byte, error) {
	err := r.CloseWrite()
	rest, unread := io.ReadAll(r.output)
	return rest, errors.Join(err, unread)
}

func (remote) cpuTime() (time.Duration, error) { return 0, errors.ErrUnsupported }
