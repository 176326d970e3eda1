//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// A packaged session is one of Debian's programs, which starts anew for each run
// and times itself. Its CPU time is left out, being mostly that of starting up.
type packaged func(count int) (sample, error)

func (p packaged) run(count int) (sample, error) { return p(count) }
func (packaged) finish() (map[end][]byte, error) { return nil, nil }

func startRstream(ctx context.Context, t task) (session, error) {
	return packaged(func(count int) (sample, error) {
		burst, iterations := 1, count
		if t.Kind == streaming {
			burst, iterations = max(1, count/2), 1
			count = 2 * burst
		}
		command := fmt.Sprintf("rstream -T b -S %d -C %d -I %d", t.Size, burst, iterations)
		// The last column is the microseconds for a message.
		microseconds, err := runBoth(ctx, command+" -b "+testbed.IPv4, command+" -s "+testbed.IPv4, "rdma resource show cm_id")
		return sample{operations: count, elapsed: time.Duration(microseconds * 1e3 * float64(2*burst*iterations))}, err
	}), nil
}

// calibrations is how often perftest is run. It gives no figure if the host was too
// noisy while it measured its clock.
const calibrations = 4

func startPerftest(ctx context.Context, t task) (session, error) {
	return packaged(func(count int) (sample, error) {
		const minIterations = 5
		count = max(count, minIterations)
		command, nanoseconds := "ib_write_lat --output=latency", func(oneWayMicroseconds float64) float64 { return 2e3 * oneWayMicroseconds }
		if t.Kind == streaming {
			command, nanoseconds = "ib_write_bw --output=message_rate", func(millionsASecond float64) float64 { return 1e3 / millionsASecond }
		}
		command += fmt.Sprintf(" -F -d %s -s %d -n %d", testbed.Device, t.Size, count)
		var reported float64
		var err error
		for range calibrations {
			reported, err = runBoth(ctx, command, command+" "+testbed.IPv4, "ss --listening --tcp --numeric")
			if err == nil || !strings.Contains(err.Error(), "Correlation coefficient") {
				break
			}
		}
		return sample{operations: count, elapsed: time.Duration(nanoseconds(reported) * float64(count))}, err
	}), nil
}

// lastPort is the latest port that a packaged server was given.
var lastPort = 7000

// runBoth returns the last number that the client prints. It starts the client
// once the command listListeners shows the server.
func runBoth(ctx context.Context, serverCommand, clientCommand, listListeners string) (reported float64, err error) {
	lastPort++
	port := strconv.Itoa(lastPort)
	start := func(command string) (*process, error) {
		words := strings.Fields(command)
		return startProcess(ctx, nil, words[0], slices.Concat([]string{"-p", port}, words[1:])...)
	}
	server, err := start(serverCommand)
	if err != nil {
		return 0, err
	}
	if err := awaitListener(ctx, strings.Fields(listListeners), port); err != nil {
		_ = server.cmd.Process.Kill() // it may have ended by itself
		_, failure := server.finish()
		return 0, errors.Join(err, failure)
	}
	client, err := start(clientCommand)
	if err != nil {
		return 0, err
	}
	output, err := client.finish()
	if err == nil {
		_, err = server.finish()
	}
	if err != nil {
		return 0, err
	}
	if words := strings.Fields(string(output)); len(words) > 0 {
		reported, _ = strconv.ParseFloat(words[len(words)-1], 64)
	}
	if reported <= 0 || math.IsInf(reported, 0) || math.IsNaN(reported) {
		return 0, fmt.Errorf("%s reported no figure:\n%s%s", clientCommand, output, &client.stderr)
	}
	return reported, nil
}

func awaitListener(ctx context.Context, list []string, port string) error {
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); time.Sleep(20 * time.Millisecond) {
		listeners, err := exec.CommandContext(ctx, list[0], list[1:]...).Output()
		if err != nil {
			return fmt.Errorf("%v: %w", list, err)
		}
		for line := range strings.Lines(string(listeners)) {
			if strings.Contains(line, "LISTEN") && strings.Contains(line, ":"+port+" ") {
				return nil
			}
		}
	}
	return errors.New("nobody listens on port " + port)
}
