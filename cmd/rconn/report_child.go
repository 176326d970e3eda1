package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// lastOutputWait is how long a child has between a signal and being killed.
const lastOutputWait = 10 * time.Second

// A child is the process of one part.
type child struct {
	process *os.Process // nil if it has not started
	output  childOutput
	ended   chan struct{} // closed once result is set
	result  partResult
}

func notStarted(why error) *child {
	c := &child{ended: make(chan struct{}), result: notRun(why)}
	close(c.ended)
	return c
}

func startChild(ctx context.Context, program string, args ...string) *child {
	if ctx.Err() != nil {
		return notStarted(errInterrupted)
	}
	c := &child{output: childOutput{port: make(chan uint16, 1)}, ended: make(chan struct{})}
	cmd, began := exec.CommandContext(ctx, program, args...), time.Now()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay, cmd.SysProcAttr = &c.output, &c.output, lastOutputWait, childAttributes()
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if err := cmd.Start(); err != nil {
		return notStarted(err)
	}
	c.process = cmd.Process
	go func() {
		defer close(c.ended)
		err := cmd.Wait()
		took := time.Since(began).Round(time.Second)
		switch {
		case err == nil:
			c.result = partResult{Passed: true, Outcome: fmt.Sprint("passed in ", took)}
		case ctx.Err() != nil:
			c.result.Outcome = fmt.Sprint("INTERRUPTED after ", took)
		default:
			c.result.Outcome = fmt.Sprintf("FAILED after %v: %v", took, err)
		}
		text := fmt.Sprintf("$ %s %s\n%s", filepath.Base(program), strings.Join(args, " "), &c.output.text)
		c.result.Output = strings.Split(strings.TrimRight(text, "\n"), "\n")
	}()
	return c
}

// await ends a child that outlasts the limit, in a way that shows where it is stuck.
func (c *child) await(limit time.Duration) partResult {
	select {
	case <-c.ended:
		return c.result
	case <-time.After(limit):
		result := c.end(syscall.SIGQUIT)
		result.Passed, result.Outcome = false, fmt.Sprint("FAILED: stopped at the limit of ", limit)
		return result
	}
}

func (c *child) stop() partResult { return c.end(os.Interrupt) }

func (c *child) end(signal os.Signal) partResult {
	if c.process != nil {
		_ = c.process.Signal(signal) // it may have ended
		defer time.AfterFunc(lastOutputWait, func() { _ = c.process.Kill() }).Stop()
	}
	<-c.ended
	return c.result
}

// awaitPort returns 0 if a server does not come to listen.
func (c *child) awaitPort(limit time.Duration) (port uint16) {
	select {
	case port = <-c.output.port:
	case <-c.ended:
	case <-time.After(limit):
	}
	return port
}

var listeningLine = regexp.MustCompile(`^listening on \S+:(\d+)[;\n]`)

// A childOutput keeps all that is written, and looks in it for a server's port.
type childOutput struct {
	text bytes.Buffer
	seen int // how much of it is whole lines that were looked at
	port chan uint16
}

func (o *childOutput) Write(p []byte) (int, error) {
	o.text.Write(p)
	for line := range bytes.Lines(o.text.Bytes()[o.seen:]) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		o.seen += len(line)
		if match := listeningLine.FindSubmatch(line); match != nil && len(o.port) == 0 {
			port, _ := strconv.ParseUint(string(match[1]), 10, 16)
			o.port <- uint16(port)
		}
	}
	return len(p), nil
}
