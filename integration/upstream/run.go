package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/integration/upstream/redirect"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// runSuite runs the control and then the library, and reports on them.
func (o options) runSuite(ctx context.Context, s suite, dir string, transport rconn.Transport) error {
	recordFile := filepath.Join(dir, "connections")
	if err := os.WriteFile(recordFile, nil, 0o644); err != nil {
		return err
	}
	exceptions := s.exceptionsOn(transport)
	skip := []string{"^$"}
	for _, e := range exceptions {
		skip = append(skip, e.pattern())
	}
	control := o.runProgram(ctx, s.name+" on package net", dir, "^$")
	ours := o.runProgram(ctx, s.name+" on "+transport.String(), dir, strings.Join(skip, "|"),
		redirect.RecordVariable+"="+recordFile, "RCONN_TRANSPORTS="+transport.String()+",tcp")

	record, err := os.ReadFile(recordFile)
	if err != nil {
		return err
	}
	connections, strays := countConnections(string(record), transport)
	fmt.Printf("    %d connections were dialled on %s\n", connections, transport)
	for _, e := range exceptions {
		if _, ran := control.tests[e.test]; ran {
			fmt.Printf("    left out: %s: %s\n", e.test, e.reason)
		} else if o.only == "" {
			err = errors.Join(err, fmt.Errorf("%s is listed as an exception, but is no test", e.test))
		}
	}
	for _, test := range control.with(failed) {
		fmt.Printf("    fails on package net: %s\n", test)
	}
	return errors.Join(err, compare(control, ours, exceptions), strays)
}

func (o options) runProgram(ctx context.Context, title, dir, skip string, env ...string) results {
	cmd := exec.CommandContext(ctx, filepath.Join(dir, suiteProgram), "-test.v=test2json",
		"-test.run", o.only, "-test.skip", skip, "-test.count", strconv.Itoa(o.count), "-test.timeout", o.timeout.String())
	// Nothing else is passed on, so no proxy is.
	for _, name := range []string{"PATH", "HOME", testbed.Env} {
		env = append(env, name+"="+os.Getenv(name))
	}
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, env, time.Second
	start := time.Now()
	output, err := cmd.CombinedOutput()
	r := parseResults(string(output), err)
	fmt.Printf("    %s: %d passed, %d skipped themselves and %d failed, in %v\n", title,
		len(r.with(passed)), len(r.with(skipped)), len(r.with(failed)), time.Since(start).Round(time.Second))
	return r
}
