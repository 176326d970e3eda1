package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

// patience bounds every wait.
const patience = time.Minute

// execute runs a command line to its end, with no input.
func execute(t *testing.T, args ...string) (result status, stdout, stderr string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var out, errs strings.Builder
	return run(ctx, args, strings.NewReader(""), &out, &errs), out.String(), errs.String()
}

// A running command has pipes for its streams.
type running struct {
	t              *testing.T
	stdin          *io.PipeWriter
	stdout, stderr *bufio.Reader
	interrupt      func()
	result         chan status
}

func start(t *testing.T, args ...string) *running {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	stdin, feed := io.Pipe()
	stdout, outReader := bufferedPipe(t)
	stderr, errReader := bufferedPipe(t)
	r := &running{t, feed, outReader, errReader, cancel, make(chan status, 1)}
	go func() {
		r.result <- run(ctx, args, stdin, stdout, stderr)
		_, _, _ = stdin.Close(), stdout.Close(), stderr.Close()
	}()
	return r
}

func bufferedPipe(t *testing.T) (io.WriteCloser, *bufio.Reader) {
	l := listenTCP(t)
	return dialTCP(t, l.Addr().String()), bufio.NewReader(acceptTCP(t, l))
}

// next reads a report that was printed with -json.
func next[R report](t *testing.T, from *bufio.Reader) (r R) {
	line, err := from.ReadBytes('\n')
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(line, &r), "%s", line)
	return r
}

func listenTCP(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func dialTCP(t *testing.T, address string) *net.TCPConn {
	conn, err := net.Dial("tcp", address)
	return adopt(t, conn, err)
}

func acceptTCP(t *testing.T, l net.Listener) *net.TCPConn {
	conn, err := l.Accept()
	return adopt(t, conn, err)
}

func adopt(t *testing.T, conn net.Conn, err error) *net.TCPConn {
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func TestWrongInputGetsOneLineThatNamesIt(t *testing.T) {
	for line, named := range map[string]string{
		"frobnicate":                            `"frobnicate"`,
		"help frobnicate":                       "frobnicate",
		"-frobnicate":                           "-frobnicate",
		"nc --frobnicate 127.0.0.1:1":           "-frobnicate",
		"nc":                                    "the address is missing",
		"nc 127.0.0.1:1 more":                   `"more"`,
		"nc 127.0.0.1":                          `"127.0.0.1"`,
		"nc 127.0.0.1:0":                        "port 0",
		"nc 127.0.0.1:65536":                    `"65536"`,
		"nc 127.0.0.256:1":                      `"127.0.0.256"`,
		"nc -l 127.0.0.1":                       "the port is missing",
		"nc -l 70000":                           `"70000"`,
		"nc 127.0.0.1 pigeon":                   `"pigeon"`,
		"nc 127.0.0.1 1-2":                      "only -z",
		"nc -z 127.0.0.1 0-2":                   "port 0",
		"nc -z 127.0.0.1 1-70000":               `"1-70000"`,
		"nc -lz 7000":                           "-z and -l",
		"nc -p 1 127.0.0.1 1":                   "-p",
		"nc -n localhost 1":                     "-n",
		"nc -4 127.0.0.1 1":                     `"-4"`,
		"nc -w soon 127.0.0.1 1":                `"soon"`,
		"nc -timeout":                           "-timeout",
		"nc -timeout -1s 127.0.0.1:1":           `"-1s"`,
		"nc -transports pigeon 127.0.0.1:1":     `"pigeon"`,
		"nc -\x1b[2J":                           `\x1b[2J`,
		"proxy 127.0.0.1:0":                     "the target is missing",
		"proxy -buffer 64q 127.0.0.1:0 [::1]:1": `"64q"`,
		"proxy -max-conns 0":                    "-max-conns",
		"doctor 127.0.0.1":                      `"127.0.0.1"`,
		"doctor -timeout 0s":                    "-timeout",
		"doctor 127.0.0.1:1 more":               `"more"`,
		"bench":                                 "the address is missing",
		"bench -sizes 64,1q 127.0.0.1:1":        `"1q"`,
		"bench -conns 1,0 127.0.0.1:1":          "-conns",
		"bench -l -sizes 64 127.0.0.1:0":        "-sizes",
		"bench -max-conns 1 127.0.0.1:1":        "-max-conns",
		"report":                                "address is missing",
		"report node7":                          `"node7"`,
		"report 127.0.0.2:7480":                 "without a port",
		"report 127.0.0.1":                      "own address",
		"report -cases ( 127.0.0.2":             "-cases",
		"trace -port 70000":                     `"70000"`,
		"trace -buffer lots":                    `"lots"`,
	} {
		result, stdout, stderr := execute(t, strings.Fields(line)...)
		assert.Equal(t, statusUsage, result, line)
		assert.Empty(t, stdout, line)
		assert.Regexp(t, `^rconn: [[:print:]]+\n$`, stderr, line)
		assert.Contains(t, stderr, named, line)
	}
}

func TestWrongSettingInTheEnvironment(t *testing.T) {
	for _, variable := range []string{"RCONN_TRANSPORTS", "RCONN_RSOCKETS", "RCONN_RSOCKETS_FORK", "RCONN_LOG", "RCONN_IBVERBS"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "pigeon")
			result, _, stderr := execute(t, "nc", "-z", listenTCP(t).Addr().String())
			assert.Equal(t, statusUsage, result)
			assert.Contains(t, stderr, variable)
		})
	}
}

func TestEmptyQuotesLeaveACommandItsOwnTransports(t *testing.T) {
	t.Setenv("RCONN_TRANSPORTS", `""`)
	assert.Equal(t, "quic,tcp", transportList(nil).or("quic", "tcp").String())
}

func TestEveryCommandHasHelpWithExamples(t *testing.T) {
	_, overview, _ := execute(t)
	assert.Contains(t, overview, "Exit status")
	for _, cmd := range commands() {
		assert.Contains(t, overview, cmd.Usage)
		for _, args := range [][]string{{"help", cmd.Name}, {cmd.Name, "-h"}, {cmd.Name, "--help"}} {
			result, help, _ := execute(t, args...)
			assert.Equal(t, statusOK, result)
			assert.Contains(t, help, "Examples", args)
			assert.Contains(t, help, "-json", args)
		}
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]size{
		"1": 1, "4096": 4096, "64k": 64 * kib, "64KB": 64 * kib, "1M": mib, "1MiB": mib, "1.5m": 1536 * kib, "1 GiB": gib,
	} {
		var got size
		require.NoError(t, got.Set(text))
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "k", "0", "-1", "0.1", "2G", "1e30", "NaN", "Inf", "12q", "1MiBs"} {
		assert.Error(t, new(size).Set(text), text)
	}
}

func TestStringsAreEscaped(t *testing.T) {
	const hostile = "a\x1b[2J\n\x7f\u009b\u202e\U000e0001é\""
	assert.Equal(t, `a\x1b[2J\n\x7f\u009b\u202e\U000e0001é"\xff`, printable.Text(hostile+"\xff"))

	for _, asJSON := range []bool{false, true} {
		var out strings.Builder
		require.NoError(t, (&printer{json: asJSON, out: &out}).print(acceptFailed{Error: hostile}))
		assert.Regexp(t, `^[[:print:]é]+\n$`, out.String())
		if asJSON {
			assert.Equal(t, hostile, next[acceptFailed](t, bufio.NewReader(strings.NewReader(out.String()))).Error)
		}
	}
}
