package main

import (
	"bufio"
	"io"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func startBenchServer(t *testing.T, args ...string) (server *running, address string) {
	server = start(t, append([]string{"bench", "-json", "-l", "127.0.0.1:0"}, args...)...)
	t.Cleanup(func() {
		server.interrupt()
		assert.Equal(t, statusOK, <-server.result)
	})
	return server, next[listening](t, server.stdout).Address
}

func TestBenchMeasuresWhatItCanReach(t *testing.T) {
	_, address := startBenchServer(t, "-transports", "quic,tcp", "-max-conns", "3")
	result, stdout, stderr := execute(t, "bench", "-json", "-transports", "rdma,quic,tcp",
		"-sizes", "1,300k", "-conns", "1,3", "-duration", "5ms", "-timeout", "1m", address)
	require.Equal(t, statusOK, result, stderr)

	reports := bufio.NewReader(strings.NewReader(stdout))
	assert.Equal(t, rconn.RDMA, next[leftOut](t, reports).Transport)
	for _, conns := range []int{1, 3} {
		for _, size := range []size{1, 300 * kib} {
			for _, transport := range []rconn.Transport{rconn.QUIC, rconn.TCP} {
				row := next[*benchRow](t, reports)
				assert.Equal(t, []any{transport, size, conns}, []any{row.Transport, row.Size, row.Conns})
				assert.IsNonDecreasing(t, []time.Duration{1, row.P50, row.P99, row.P999, row.Max})
				assert.GreaterOrEqual(t, row.RoundTrips, int64(conns))
				assert.GreaterOrEqual(t, row.Bytes, int64(conns)*int64(size))
				assert.GreaterOrEqual(t, row.Duration, 5*time.Millisecond)
			}
		}
	}
	for _, want := range []string{"quic shared", "quic dedicated", "tcp none"} {
		row := next[*dialRow](t, reports)
		assert.Equal(t, want, string(row.Transport)+" "+string(row.Trunk))
		assert.IsNonDecreasing(t, []time.Duration{1, row.P50, row.P99, row.P999, row.Max})
		assert.Positive(t, row.Dials)
	}
}

func TestBenchCutsItsUsualRowsToTheServersLimit(t *testing.T) {
	_, address := startBenchServer(t, "-transports", "tcp", "-max-conns", "5")
	result, stdout, stderr := execute(t, "bench", "-transports", "tcp", "-duration", "1ms", "-timeout", "1m", address)
	require.Equal(t, statusOK, result, stderr)
	assert.Regexp(t, `^.*CPU/TRIP +CPU/WRITE\n +64B +1 .*\n +4KiB +1 .*\n +1MiB +1 .*\n +64B +5 .*\n +16KiB +5 .*\n\n.*CPU/DIAL\n +none +tcp .*\n$`, stdout)
}

func TestBenchMakesNoMoreDialsThanAsked(t *testing.T) {
	_, address := startBenchServer(t, "-transports", "tcp", "-max-conns", "1")
	client, row := benchClient{address: address, dials: 7, duration: patience, timeout: patience}, dialRow{Transport: rconn.TCP}
	require.NoError(t, row.measure(t.Context(), &client, ""))
	assert.EqualValues(t, 7, row.Dials)
}

func TestBenchTakesTheServersCPUFromItsOwnClock(t *testing.T) {
	for name, c := range map[string]struct {
		readings []time.Duration
		want     time.Duration
	}{
		"two readings": {[]time.Duration{time.Hour, 4 * time.Hour}, time.Hour},
		"only one":     {[]time.Duration{time.Hour}, 0},
		"it goes back": {[]time.Duration{time.Hour, 1}, 0},
		"it hangs up":  {},
	} {
		l := listenTCP(t)
		client, cost := benchClient{address: l.Addr().String(), duration: time.Second, timeout: patience}, make(chan cpuCost)
		go func() { cost <- client.metered(t.Context(), rconn.TCP, func() {}) }()
		server := acceptTCP(t, l)
		request, err := receive[benchRequest](server)
		require.NoError(t, err)
		require.NoError(t, send(server, benchLimits{benchMagic, request.benchLoad}))
		for _, reading := range c.readings {
			hear(t, server, "\x00")
			require.NoError(t, send(server, reading))
		}
		require.NoError(t, server.Close())
		assert.Equal(t, c.want, (<-cost).per(3).Server, name)
	}
}

func TestBenchServerBoundsItsClients(t *testing.T) {
	server, address := startBenchServer(t, "-transports", "tcp", "-max-size", "1M", "-max-conns", "2", "-max-duration", "2s")
	for excess, named := range map[string]string{"-sizes=64,2M": "-max-size", "-conns=1,3": "-max-conns", "-duration=3s": "-max-duration"} {
		result, stdout, stderr := execute(t, "bench", "-transports", "tcp", "-timeout", "1m", excess, address)
		assert.Equal(t, statusUsage, result)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, named)
	}

	heedless := dialTCP(t, address)
	require.NoError(t, send(heedless, benchRequest{benchMagic, modeEcho, benchLoad{math.MaxInt64, 1, time.Second}}))
	_, err := receive[benchLimits](heedless)
	require.NoError(t, err)
	_, err = heedless.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)

	require.NoError(t, send(dialTCP(t, address), benchRequest{benchMagic, modeEcho, benchLoad{-1, 1, time.Second}}))
	assert.Equal(t, errNotBench.Error(), next[clientFailed](t, server.stdout).Error)
}

func TestBenchKeepsItsRowsAtCtrlC(t *testing.T) {
	_, address := startBenchServer(t, "-transports", "tcp")
	client := start(t, "bench", "-json", "-transports", "tcp", "-duration", "20ms", "-sizes", strings.Repeat("64,", 5000)+"64", address)
	assert.Positive(t, next[*benchRow](t, client.stdout).Bytes)
	client.interrupt()
	assert.Equal(t, statusInterrupted, <-client.result)
}

func TestBenchNamesAServerOfAnotherKind(t *testing.T) {
	l := listenTCP(t)
	client := start(t, "bench", "-json", "-transports", "tcp", "-timeout", "1m", l.Addr().String())
	_, err := io.WriteString(acceptTCP(t, l), "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
	require.NoError(t, err)
	assert.Equal(t, errNotBench.Error(), next[leftOut](t, client.stdout).Error)
	assert.Equal(t, statusFailed, <-client.result)
}

func TestHistogram(t *testing.T) {
	for _, unit := range []time.Duration{1, time.Microsecond, time.Hour} {
		var halves [2]histogram
		for i := range time.Duration(1000) {
			halves[i%2].add((i + 1) * unit)
		}
		halves[0].merge(&halves[1])
		for fraction, want := range map[float64]time.Duration{0.001: unit, 0.5: 500 * unit, 0.99: 990 * unit, 1: 1000 * unit} {
			assert.IsNonDecreasing(t, []time.Duration{want, halves[0].at(fraction), want + want/64})
		}
	}
}

func TestProgressIsRedrawnAndErased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		assert.Nil(t, newProgress(&terminal))
		erase := (&progress{&terminal}).show(func() string { return "busy" })
		time.Sleep(500 * time.Millisecond)
		erase()
		assert.Equal(t, "\r\x1b[Kbusy\r\x1b[Kbusy\r\x1b[K", terminal.String())
	})
}
