package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// asCommand makes the test binary be rconn, for the children of `rconn report`.
const asCommand = "RCONN_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

// A reporting is `rconn report` on 127.0.0.1, with the test for its peer.
type reporting struct {
	*running
	file, address string
}

const mockPeer = "127.0.0.2"

func script(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "suite")
	require.NoError(t, os.WriteFile(name, []byte("#!/bin/sh\n"+text), 0o700))
	return name
}

func startReport(t *testing.T, options ...string) reporting {
	t.Setenv(asCommand, "1")
	t.Setenv("GORACE", "atexit_sleep_ms=0") // else each child takes a second
	t.Setenv("USER", "carol")
	t.Setenv("HOSTNAME", "node7.lab.example")
	// A port that is in use on another address is not given to anybody else.
	held, err := net.Listen("tcp", "127.0.0.3:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = held.Close() })
	_, port := hostAndPort(t, held.Addr().String())
	file := filepath.Join(t.TempDir(), "report.md")
	args := []string{"report", "-json", "-o", file, "-port", port, "-transports", "tcp", "-duration", "1ms", mockPeer}
	r := reporting{start(t, append(args, options...)...), file, "127.0.0.1:" + port}
	assert.Equal(t, "A", next[awaitingPeer](t, r.stdout).Host)
	return r
}

func (r reporting) dialFrom(host string) net.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}
	for giveUp := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := dialer.Dial("tcp", r.address); err == nil || time.Now().After(giveUp) {
			return adopt(r.t, conn, err)
		}
	}
}

// answer sends all the peer's messages at once, and returns the other side's.
func (r reporting) answer(hello greeting, results ...partResult) *bufio.Reader {
	peer := r.dialFrom(mockPeer)
	messages := json.NewEncoder(peer)
	require.NoError(r.t, messages.Encode(hello))
	for _, result := range results {
		require.NoError(r.t, messages.Encode(result))
	}
	require.NoError(r.t, peer.(*net.TCPConn).CloseWrite())
	return bufio.NewReader(peer)
}

func (r reporting) finish(want status) (report string) {
	assert.Equal(r.t, want, <-r.result)
	text, err := os.ReadFile(r.file)
	require.NoError(r.t, err)
	assert.Regexp(r.t, `^(#[ \w#-]+\n|\n|    [[:print:]µ]+\n)+$`, string(text), "all is a title, or indented")
	return string(text)
}

func TestReportHasFailuresButNothingPrivate(t *testing.T) {
	const private = "carol at node7 read /home/dave/x from 198.51.100.7:80, fe80::1 and 52:54:00:00:00:01"
	const redacted = "<user> at <host> read <dir>/x from <address>:80, <address> and <address>"
	server := start(t, "bench", "-json", "-transports", "tcp", "-max-conns", "2", "-l", mockPeer+":0")
	benchPort := netip.MustParseAddrPort(next[listening](t, server.stdout).Address).Port()
	r := startReport(t, "-suite", script(t, `printf '=== RUN x\n        --- PASS: T/tcp/one (1s)\n        --- FAIL: T/tcp/two (1s)\n`+private+`\n'; kill -KILL $$`))
	requireEnd(t, r.dialFrom("127.0.0.4"), io.EOF)

	hostile := partResult{Outcome: "FAILED\n# " + private, Output: []string{private, "\x1b[2J\n[link](x)\r@all"}}
	sent, err := io.ReadAll(r.answer(greeting{reportMagic, []string{"firmware 8.59.1.0"}, benchPort, true}, hostile, hostile, hostile, hostile))
	require.NoError(t, err)
	report := r.finish(statusFailed)
	for _, want := range []string{
		`suite    on A  FAILED after .*killed; 1 of 2 cases passed`, `bench    on A  passed`, `bench -l on A  passed`,
		`Host A\n\n    rconn .*\n    system +Linux \d`, `Host B\n\n    firmware 8.59.1.0`, `peer +<B>:\d+`, `64B +2 +tcp .*s\+\d`,
		`-peer <B>\n +--- FAIL: T/tcp/two \(1s\)\n    ` + redacted, `suite on B\n\n    ` + redacted + `\n    \\x1b`,
	} {
		assert.Regexp(t, want, report)
	}
	assert.NotRegexp(t, `carol|node7|dave|198\.51|fe80|52:54|127\.0\.0\.[12]`, report+string(sent))
	server.interrupt()
	assert.Equal(t, statusOK, <-server.result)
}

func TestReportGoesOnWithoutItsPeer(t *testing.T) {
	for why, act := range map[string]func(reporting){
		"the peer is not `rconn report`": func(r reporting) { say(t, r.dialFrom(mockPeer), "SSH-2.0\n") },
		"token too long":                 func(r reporting) { _, _ = r.dialFrom(mockPeer).Write(make([]byte, maxMessage)) },
		"its next message: EOF":          func(r reporting) { r.answer(greeting{Magic: reportMagic}) },
	} {
		r := startReport(t, "-suite", script(t, "exit 0"))
		act(r)
		report := r.finish(statusFailed)
		assert.Regexp(t, "A went on without B: .*"+why, report)
		assert.Contains(t, report, "doctor   on B  NO RESULT\n    suite    on A  NOT RUN: the other host is not there")
		assert.Contains(t, report, "    kernel ")
	}
}

func TestReportSaysWhatToDoIfNobodyComes(t *testing.T) {
	report := startReport(t, "-wait", "1ms").finish(statusFailed)
	assert.Contains(t, report, "it did not come in 1ms; run `rconn report <A>` there")
	assert.Regexp(t, "suite    on A  NOT RUN: .*<dir>/"+suiteProgram, report)
}

func TestReportIsWrittenFromTheStartAndAtCtrlC(t *testing.T) {
	r := startReport(t)
	assert.FileExists(t, r.file)
	r.interrupt()
	assert.Contains(t, r.finish(statusInterrupted), "doctor   on A  NOT RUN: interrupted")
}

func TestReportFailsAtOnceIfItCannotWrite(t *testing.T) {
	result, stdout, stderr := execute(t, "report", "-o", t.TempDir(), mockPeer)
	assert.Equal(t, statusFailed, result)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "is a directory")
}

func TestStuckPartIsStoppedAndShowsWhere(t *testing.T) {
	t.Setenv(asCommand, "1")
	stuck := startChild(t.Context(), os.Args[0], "bench", "-transports", "tcp", "-l", "127.0.0.1:0")
	require.NotZero(t, stuck.awaitPort(patience))
	result := stuck.await(time.Millisecond)
	assert.Equal(t, "FAILED: stopped at the limit of 1ms", result.Outcome)
	assert.Contains(t, strings.Join(result.Output, "\n"), "benchServer")
}

func TestSuiteOfNoCasesHasNotPassed(t *testing.T) {
	assert.False(t, countCases(partResult{Passed: true, Output: []string{"--- PASS: TestTwoHosts (1s)", "PASS"}}).Passed)
}

func TestLongOutputKeepsBothEnds(t *testing.T) {
	var lines []string
	for i := range 1000 {
		lines = append(lines, fmt.Sprint(i, strings.Repeat("é", 1000)))
	}
	cleaned := clean(lines, strings.ToUpper)
	assert.Equal(t, "[600 LINES ARE LEFT OUT]", cleaned[firstLines])
	assert.Regexp(t, `^999É{197}\.\.\.$`, cleaned[firstLines+lastLines])
	assert.Equal(t, cleaned, clean(cleaned, strings.ToUpper), "as the peer does")
}
