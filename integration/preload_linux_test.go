package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// The peers here are Debian's programs as they come, which know nothing of RDMA.
// librspreload turns their sockets into rsockets.

// A preloadMode is the environment of such a program.
type preloadMode struct{ fork bool }

var (
	plainPreload = preloadMode{}
	forkPreload  = preloadMode{fork: true}
)

func (m preloadMode) start(t *testing.T, program string, args ...string) *process {
	env := []string{"LD_PRELOAD=" + testbed.ChosenRDMACore().LibraryDir() + "/rsocket/librspreload.so"}
	if m.fork {
		env = append(env, "RDMAV_FORK_SAFE=1")
		require.NoError(t, os.MkdirAll("/dev/shm", 0o755)) // for the servers' semaphore
		t.Cleanup(func() { _ = os.Remove("/dev/shm/sem.rsocket_fork") })
	}
	return start(t, env, program, args...)
}

// serve returns once the program listens. Its arguments have PORT for the port.
func (m preloadMode) serve(t *testing.T, program string, args ...string) (server *process, address string) {
	number := 7000 + int(lastPort.Add(1))
	port := strconv.Itoa(number)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "PORT", port)
	}
	t.Cleanup(func() { // first, so that it runs when the program has been waited for
		if t.Failed() && server != nil {
			t.Logf("%v: %v\n%s", server.cmd, server.cmd.ProcessState, &server.stderr)
		}
	})
	server = m.start(t, program, args...)
	if m.fork {
		// A trial connection would leave it waiting for a dial.
		eventually(t, func() error {
			table, err := os.ReadFile("/proc/net/tcp")
			if err == nil && !bytes.Contains(table, fmt.Appendf(nil, ":%04X 00000000:0000 0A", number)) {
				return errors.New("nobody listens on TCP port " + port)
			}
			return err
		})
	} else {
		awaitListener(t, port)
	}
	server.requireRDMACore()
	return server, net.JoinHostPort(testbed.IPv4, port)
}

// document is several times C's rings.
var document = noise(500_001)

func documentFile(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "document")
	require.NoError(t, os.WriteFile(file, document, 0o644))
	return file
}

func requireDocument(t *testing.T, received []byte, err error) {
	t.Helper()
	require.NoError(t, err)
	require.Len(t, received, len(document))
	require.True(t, bytes.Equal(document, received), "the bytes differ")
}

// curlFrom has curl upload the document and fetch it back, from a server with these settings.
func (m preloadMode) curlFrom(t *testing.T, config rconn.Config) {
	n := libraryNetwork(testbed.IPv4, rconn.RDMA, config)
	l := n.listener(t)
	fetched := filepath.Join(t.TempDir(), "fetched")
	curl := m.start(t, "curl", "--silent", "--show-error", "--fail", "--noproxy", "*",
		"--data-binary", "@"+documentFile(t), "--output", fetched, "http://"+l.Addr().String())

	type connKey struct{}
	server := &http.Server{
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, rconn.RDMA, rconn.TransportOf(r.Context().Value(connKey{}).(net.Conn)))
			assert.NoError(t, testbed.ChosenRDMACore().VerifyProcess(curl.cmd.Process.Pid))
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, errors.Join(err, failureOf(w.Write(body))))
		}),
	}
	served := inBackground(func() error { return server.Serve(l) })
	curl.finish()
	require.NoError(t, server.Close())
	require.ErrorIs(t, served(), http.ErrServerClosed)
	received, err := os.ReadFile(fetched)
	requireDocument(t, received, err)
}

// fetchFromCivetWeb gets the document twice, on a connection each.
func (m preloadMode) fetchFromCivetWeb(t *testing.T, n network) {
	_, address := m.serve(t, "civetweb", "-listening_ports", testbed.IPv4+":PORT", "-num_threads", "2",
		"-document_root", filepath.Dir(documentFile(t)), "-allow_sendfile_call", "no")
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := n.dial(ctx, network, address)
			if err == nil {
				assert.Equal(t, rconn.RDMA, rconn.TransportOf(conn))
			}
			return conn, err
		},
	}}
	for range 2 {
		response, err := client.Get("http://" + address + "/document")
		require.NoError(t, err)
		received, err := io.ReadAll(response.Body)
		requireDocument(t, received, errors.Join(err, response.Body.Close()))
	}
}

func TestKernelPreload(t *testing.T) {
	needKernel(t)
	t.Run("curl", func(t *testing.T) { plainPreload.curlFrom(t, rconn.Config{Rsockets: true}) })
	t.Run("CivetWeb", func(t *testing.T) { plainPreload.fetchFromCivetWeb(t, defaultRoCE) })
}

func TestKernelPreloadInForkMode(t *testing.T) {
	needKernel(t)
	n := libraryNetwork(testbed.IPv4, rconn.RDMA, forkMode)
	t.Run("curl", func(t *testing.T) { forkPreload.curlFrom(t, forkMode) })
	t.Run("curl in plain mode", func(t *testing.T) { plainPreload.curlFrom(t, forkMode) })
	t.Run("CivetWeb", func(t *testing.T) { forkPreload.fetchFromCivetWeb(t, n) })

	// This one really forks, for each connection.
	startSocat := func(t *testing.T) (*process, string) {
		return forkPreload.serve(t, "socat", "-U", "TCP4-LISTEN:PORT,fork", "OPEN:"+documentFile(t))
	}
	fetch := func(t *testing.T, address string) {
		conn := n.connect(t, address)
		received, err := io.ReadAll(conn)
		requireDocument(t, received, errors.Join(err, conn.Close()))
	}
	t.Run("socat", func(t *testing.T) {
		_, address := startSocat(t)
		t.Run("at once", func(t *testing.T) {
			for client := range 3 {
				t.Run(strconv.Itoa(client), func(t *testing.T) {
					t.Parallel()
					fetch(t, address)
				})
			}
		})
	})
	t.Run("a dial that gives up holds up no other", func(t *testing.T) {
		socat, address := startSocat(t)
		require.NoError(t, socat.cmd.Process.Signal(syscall.SIGSTOP))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		dialled := inBackground(func() error { return failureOf(n.dial(ctx, "tcp", address)) })
		await := func(connected bool) {
			eventually(t, func() error {
				if sockets := run(t, "ss -Htn state established dst "+address); (sockets != "") != connected {
					return fmt.Errorf("the dialler's sockets are %q", sockets)
				}
				return nil
			})
		}
		await(true)
		cancel()
		require.ErrorIs(t, dialled(), context.Canceled)
		await(false)
		require.NoError(t, socat.cmd.Process.Signal(syscall.SIGCONT))
		fetch(t, address)
		fetch(t, address) // the first may have overtaken the child that greets in vain
	})
}
