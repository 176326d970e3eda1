//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// workers are a server and a client that stay up for a whole row.
//
// The server prints its address. The client reads counts, and answers each with a
// line: how many operations it did, how long they took, the fewest that a lane did, and then some
// of their latencies, all in nanoseconds. Both end when their input does, with a profile as
// the rest of their output.
type workers struct {
	server, client worker
	busy           bool
}

// A worker is a process, here or in the second guest.
type worker interface {
	tell(line string)
	line() (string, error)
	finish() (rest []byte, _ error)
	cpuTime() (time.Duration, error)
}

// bridged is this program with package ibverbs, which would make the other rows' threads C's.
const bridged = "bench-ibverbs"

func inGo(name string, over carrier) contender {
	return contender{name, func(ctx context.Context, t task) (session, error) {
		program, err := os.Executable()
		if err != nil {
			return nil, err
		}
		var env []string
		if over.Bridge {
			program, env = bridged, []string{"RCONN_IBVERBS=only"}
		}
		return startWorkers(t, func(address string) (worker, error) {
			encoded, err := json.Marshal(job{Work: t.workload, Over: over, Profile: t.profile, Server: address})
			switch {
			case err != nil:
				return nil, err
			case address == "" && over.Host == testbed.PeerIPv4:
				return startRemote(ctx, string(encoded))
			}
			p, err := startProcess(ctx, append(env, jobVariable+"="+string(encoded)), program)
			if err == nil && t.Quota {
				err = p.putUnderQuota()
			}
			return p, err
		})
	}}
}

// adjusted gives a contender other work than its row's.
func adjusted(c contender, adjust func(*workload)) contender {
	return contender{c.name, func(ctx context.Context, t task) (session, error) {
		adjust(&t.workload)
		return c.start(ctx, t)
	}}
}

// opener is built from testdata, because no packaged program opens rsockets in a loop.
const opener = "opener"

func startOpener(ctx context.Context, t task) (session, error) {
	return startWorkers(t, func(port string) (worker, error) {
		if port == "" {
			return startProcess(ctx, nil, opener, testbed.IPv4)
		}
		return startProcess(ctx, nil, opener, testbed.IPv4, port)
	})
}

// startWorkers calls start with no address for the server, and then with the server's.
func startWorkers(t task, start func(address string) (worker, error)) (_ session, err error) {
	w := workers{busy: t.Busy}
	if w.server, err = start(""); err != nil {
		return nil, err
	}
	address, err := w.server.line()
	if err != nil {
		return nil, err
	}
	if w.client, err = start(address); err != nil {
		return nil, err
	}
	// The first run pays for starting up, and so says nothing of the next.
	_, err = w.run(1)
	return w, err
}

func (w workers) run(count int) (s sample, _ error) {
	if w.busy {
		w.server.tell("compute")
		defer w.server.tell("rest")
	}
	before, unknown := w.cpuTime()
	w.client.tell(strconv.Itoa(count))
	line, err := w.client.line()
	if err != nil {
		_, failure := w.server.finish()
		return s, errors.Join(err, failure)
	}
	if after, err := w.cpuTime(); err == nil && unknown == nil {
		s.cpu = after - before
	}

	var numbers []time.Duration
	for field := range strings.FieldsSeq(line) {
		number, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return s, err
		}
		numbers = append(numbers, time.Duration(number))
	}
	if len(numbers) < 2 {
		return s, fmt.Errorf("the client answered %q", line)
	}
	if s.operations, s.elapsed = int(numbers[0]), numbers[1]; len(numbers) > 2 {
		s.fewest, s.latencies = int(numbers[2]), numbers[3:]
	}
	return s, nil
}

func (w workers) cpuTime() (time.Duration, error) {
	server, serverErr := w.server.cpuTime()
	client, clientErr := w.client.cpuTime()
	return server + client, errors.Join(serverErr, clientErr)
}

type end string

func (w workers) finish() (map[end][]byte, error) {
	client, clientErr := w.client.finish()
	server, serverErr := w.server.finish()
	if err := errors.Join(clientErr, serverErr); err != nil || len(client) == 0 {
		return nil, err
	}
	return map[end][]byte{"client": client, "server": server}, nil
}
