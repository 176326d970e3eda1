package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() {
	roles["late reader"] = lateReader
	roles["hasty writer"] = hastyWriter
}

func TestExitLosesNothing(t *testing.T) {
	t.Run("shm", exit{Host: "127.0.0.1", Transport: rconn.SHM}.losesNothing(roomAlways))
	t.Run("QUIC", func(t *testing.T) {
		e := exit{Host: "127.0.0.1", Transport: rconn.QUIC}
		if e.run(t, false, true); fullRun { // Close waits 5 s for a peer that is stopped
			e.run(t, true, false)
		}
	})
}

func TestKernelExitLosesNothing(t *testing.T) {
	needKernel(t)
	e := exit{Host: testbed.IPv4, Transport: rconn.RDMA}
	t.Run("rdma alone", e.losesNothing(roomIfRunning))
	bare, byDefault := e, e
	bare.Bare, byDefault.Default = true, true
	t.Run("bare", bare.losesNothing(roomNever))
	t.Run("default", byDefault.losesNothing(roomAlways))
}

// An exit is a process that writes all that is taken, closes and exits. Only then does its
// peer read. Both get this as their argument.
type exit struct {
	Host, Address string
	Transport     rconn.Transport
	// Default lists RDMA and TCP, in place of the transport alone.
	Default, Bare, TLS bool
}

// These say whether the peer's host has a place for all that Write takes.
func roomAlways(bool) bool            { return true }
func roomIfRunning(stopped bool) bool { return !stopped }
func roomNever(bool) bool             { return false }

func (e exit) losesNothing(hasRoom func(stopped bool) bool) func(*testing.T) {
	return func(t *testing.T) {
		for _, e.TLS = range []bool{false, true} {
			for _, stopped := range []bool{false, true} {
				t.Run(fmt.Sprintf("TLS %t, peer stopped %t", e.TLS, stopped), func(t *testing.T) { e.run(t, stopped, hasRoom(stopped)) })
			}
		}
	}
}

func (e exit) run(t *testing.T, stopped, hasRoom bool) {
	t.Setenv("GORACE", "atexit_sleep_ms=0") // or the writer would stay for a second
	start := func(role string) *process {
		argument, err := json.Marshal(e)
		require.NoError(t, err)
		return startRole(t, role, string(argument))
	}
	reader := start("late reader")
	e.Address = reader.line()
	writer := start("hasty writer")
	require.Equal(t, "ready", reader.line())
	require.Equal(t, "ready", writer.line())
	resume := func() {}
	if stopped {
		resume = reader.stop()
	}
	var outcomes [exitConnections]exitOutcome
	require.NoError(t, writer.cmd.Process.Signal(cue))
	require.NoError(t, json.Unmarshal([]byte(writer.finish()), &outcomes))
	resume()
	require.NoError(t, reader.cmd.Process.Signal(cue))
	require.NoError(t, json.Unmarshal([]byte(reader.finish()), &outcomes))
	for _, outcome := range outcomes {
		outcome.judge(t, hasRoom)
	}
}

// An exitOutcome is one connection's. Each process fills its half in.
type exitOutcome struct {
	Taken   int  `json:",omitzero"`
	Vouched bool `json:",omitzero"`

	Read   int    `json:",omitzero"`
	Ending string `json:",omitzero"` // empty for EOF
}

func (o *exitOutcome) readAll(conn net.Conn) error {
	got, err := io.ReadAll(conn)
	if o.Read = len(got); err != nil {
		o.Ending = err.Error()
	}
	if !bytes.HasPrefix(tooMuch(), got) {
		return fmt.Errorf("%d bytes arrived changed", len(got))
	}
	return nil
}

func (o *exitOutcome) judge(t *testing.T, hadRoom bool) {
	t.Helper()
	if hadRoom {
		assert.Equal(t, exitOutcome{Taken: o.Taken, Vouched: true, Read: o.Taken}, *o)
	} else if o.Vouched || o.Ending == "" {
		assert.Equal(t, o.Taken, o.Read, "bytes were lost in silence: %+v", *o)
	}
}

const (
	cue = syscall.SIGUSR1
	// exitConnections together can write more than a carrier holds.
	exitConnections = 6
)

func awaitCue() {
	cues := make(chan os.Signal, 1)
	signal.Notify(cues, cue)
	fmt.Println("ready")
	<-cues
}

func parseExit(args []string) (e exit, config rconn.Config, err error) {
	if err = json.Unmarshal([]byte(args[0]), &e); err != nil {
		return e, config, err
	}
	if !e.Default {
		config = only(e.Transport)
	}
	if e.TLS {
		var server *tls.Config
		if server, _, err = testcert.New("server.test"); err == nil {
			config.TLS = &tls.Config{Certificates: server.Certificates, InsecureSkipVerify: true} // each process has its own key
		}
	}
	return e, config, err
}

func lateReader(args []string) error {
	e, config, err := parseExit(args)
	if err != nil {
		return err
	}
	if e.Transport == rconn.QUIC {
		config.KeepAlive = time.Second // only silence tells of the writer's death
	}
	l, err := (*listener.Config)(&config).Listen(context.Background(), "tcp", net.JoinHostPort(e.Host, "0"))
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	var conns [exitConnections]net.Conn
	for i := range conns {
		if conns[i], err = l.Accept(); err != nil {
			return err
		}
		if _, err := conns[i].Write([]byte{0}); err != nil {
			return err
		}
	}
	awaitCue()
	var outcomes [exitConnections]exitOutcome
	for i, conn := range conns {
		err = errors.Join(err, outcomes[i].readAll(conn))
	}
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(outcomes))
}

func (e exit) dial(config rconn.Config) (net.Conn, error) {
	n := libraryNetwork(e.Host, e.Transport, config).patient()
	if e.Bare {
		n = n.withoutTrunks()
	}
	conn, err := n.dial(context.Background(), "tcp", e.Address)
	if err != nil {
		return nil, err
	}
	if transportOf(conn) != e.Transport {
		return nil, fallback.ReasonOf(conn)
	}
	return conn, readError(conn) // it has been accepted
}

func hastyWriter(args []string) error {
	e, config, err := parseExit(args)
	if err != nil {
		return err
	}
	var conns [exitConnections]net.Conn
	for i := range conns {
		if conns[i], err = e.dial(config); err != nil {
			return err
		}
	}
	block := tooMuch()
	awaitCue()
	var outcomes [exitConnections]exitOutcome
	for i, conn := range conns {
		_ = conn.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		if outcomes[i].Taken, err = conn.Write(block); !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.Join(err, errors.New("the Write did not time out"))
		}
	}
	for i, conn := range conns {
		err := conn.Close()
		if outcomes[i].Vouched = err == nil; err != nil && !errors.Is(err, syscall.ETIMEDOUT) {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(outcomes)
}
