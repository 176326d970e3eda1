package integration

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// listeningAddress reads the first report of a server that runs with -json.
func listeningAddress(t *testing.T, server *process) string {
	var report struct{ Event, Address string }
	require.NoError(t, json.Unmarshal([]byte(server.line()), &report))
	require.Equal(t, "listening", report.Event)
	return report.Address
}

func TestKernelNcMovesFilesBothWays(t *testing.T) {
	needKernel(t)
	dir := t.TempDir()
	nc := func(name string, content []byte, args string) *process {
		file := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(file+".in", content, 0o600))
		return startProgram(t, "sh", "-c", `exec rconn nc -json -transports rdma `+args+` 2>&1 <"$0.in" >"$0.out"`, file)
	}
	hashOf := func(name string) [sha256.Size]byte {
		content, err := os.ReadFile(filepath.Join(dir, name+".out"))
		require.NoError(t, err)
		return sha256.Sum256(content)
	}
	up, down := noise(5<<20+1), noise(3<<20+7)
	server := nc("server", down, "-l "+testbed.IPv4+":0")
	client := nc("client", up, listeningAddress(t, server))
	assert.Contains(t, client.finish(), `"transport":"rdma"`)
	server.finish()
	assert.Equal(t, sha256.Sum256(up), hashOf("server"))
	assert.Equal(t, sha256.Sum256(down), hashOf("client"))
}

// rstream checks what comes back, and cat echoes.
func TestKernelNcTalksToC(t *testing.T) {
	needKernel(t)
	const echo = `cd "$0" && mkfifo out in && (cat <out >in &) && exec rconn nc -json -transports rdma -l "$1" 2>&1 >out <in`
	nc := startProgram(t, "sh", "-c", echo, t.TempDir(), testbed.IPv4+":0")
	_, port, _ := net.SplitHostPort(listeningAddress(t, nc))
	requireVerified(t, workload{size: 10_000, burst: 1, iterations: 3}.rstream(t, "-T", "v", "-s", testbed.IPv4, "-p", port))
	assert.Contains(t, nc.finish(), `"sent":30016,"received":30016`)
}

func TestKernelNcSaysWhyItRefusesC(t *testing.T) {
	needKernel(t)
	nc := startProgram(t, "sh", "-c", `exec rconn nc -json -l "$0" 2>&1`, testbed.IPv4+":0")
	_, port, _ := net.SplitHostPort(listeningAddress(t, nc))
	workload{size: 1, burst: 1, iterations: 1}.rstream(t, "-s", testbed.IPv4, "-p", port)
	assert.Regexp(t, `^{"event":"refused","address":"`+testbed.IPv4+`:\d+","reason":{"cause":"peer-unproven".*RCONN_RSOCKETS=1`, nc.line())
}

// The bytes and each kind of ending cross TCP, RDMA, QUIC and TCP again.
func TestKernelProxiesInAChain(t *testing.T) {
	needKernel(t)
	target := packageNet.listener(t)
	address, to := target.Addr().String(), rconn.TCP
	var proxies []*process
	for _, from := range []rconn.Transport{rconn.QUIC, rconn.RDMA, rconn.TCP} {
		proxy := startProgram(t, "rconn", "proxy", "-json", "-timeout", "0", "-from", string(from), "-to", string(to), testbed.IPv4+":0", address)
		proxies, address, to = append(proxies, proxy), listeningAddress(t, proxy), from
	}
	for _, clientFirst := range []bool{true, false} {
		pair := func() (first, second halfCloser) {
			first, second = packageNet.connect(t, address), packageNet.accept(t, target)
			if !clientFirst {
				first, second = second, first
			}
			write(t, first, noise(1000))
			requireRead(t, second, noise(1000))
			return first, second
		}
		first, second := pair()
		require.NoError(t, first.CloseWrite())
		requireEOF(t, second)
		answered := inBackground(func() error { defer second.Close(); _, err := second.Write(noise(600_000)); return err })
		requireRead(t, first, noise(600_000))
		requireEOF(t, first)
		require.NoError(t, answered())

		first, second = pair()
		require.NoError(t, first.(*net.TCPConn).SetLinger(0))
		require.NoError(t, first.Close())
		_, err := io.ReadAll(second)
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}
	for _, proxy := range proxies {
		require.NoError(t, proxy.cmd.Process.Signal(os.Interrupt))
		assert.Contains(t, proxy.finish(), `"connections":4,"reset":2,"sent":602000,"received":602000`)
	}
}
