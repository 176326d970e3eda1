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
// line: how many operations it did, how long they took, and then some of their
// latencies, all in nanoseconds. Both end when their input does, with a profile as
// the rest of their output.
type workers struct{ server, client *process }

func inGo(name string, over carrier) contender {
	return contender{name, func(ctx context.Context, t task) (session, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		return startWorkers(func(address string) (*process, error) {
			encoded, err := json.Marshal(job{Work: t.workload, Over: over, Profile: t.profile, Server: address})
			if err != nil {
				return nil, err
			}
			return startProcess(ctx, []string{jobVariable + "=" + string(encoded)}, self)
		})
	}}
}

func besideIdle(over carrier, connections int) contender {
	c := inGo(fmt.Sprintf("rdmaconn, %d idle", connections), over)
	return contender{c.name, func(ctx context.Context, t task) (session, error) {
		t.Idle = connections
		return c.start(ctx, t)
	}}
}

// opener is built from testdata, because no packaged program opens rsockets in a loop.
const opener = "opener"

func startOpener(ctx context.Context, _ task) (session, error) {
	return startWorkers(func(port string) (*process, error) {
		if port == "" {
			return startProcess(ctx, nil, opener, testbed.IPv4)
		}
		return startProcess(ctx, nil, opener, testbed.IPv4, port)
	})
}

// startWorkers calls start with no address for the server, and then with the server's.
func startWorkers(start func(address string) (*process, error)) (_ session, err error) {
	var w workers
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
	before, err := w.cpuTime()
	if err != nil {
		return s, err
	}
	fmt.Fprintln(w.client.stdin, count) // if it has died, line says why
	line, err := w.client.line()
	if err != nil {
		_, failure := w.server.finish()
		return s, errors.Join(err, failure)
	}
	after, err := w.cpuTime()
	if err != nil {
		return s, err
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
	return sample{operations: int(numbers[0]), elapsed: numbers[1], cpu: after - before, latencies: numbers[2:]}, nil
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
