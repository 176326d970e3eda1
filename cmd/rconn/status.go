package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/fallback"
)

// A status is what the process exits with. Scripts rely on the numbers.
type status int

const (
	statusOK          status = 0
	statusFailed      status = 1
	statusUsage       status = 2
	statusUnavailable status = 3
	statusInterrupted status = 130
)

const statusHelp = `Exit status:
  0    success, or Ctrl-C ended a command that runs until it is stopped
  1    the work failed
  2    a wrong command, option, address or size
  3    this host lacks what the command needs
  130  Ctrl-C cut the work short`

// A statusError chooses the exit status. Any other error means statusFailed.
type statusError struct {
	status status
	error
}

func (e statusError) Unwrap() error { return e.error }

var errInterrupted = statusError{statusInterrupted, errors.New("interrupted")}

// errSilent is a failure of which only the exit status tells.
var errSilent = errors.New("failed")

func usagef(format string, args ...any) error {
	return statusError{statusUsage, fmt.Errorf(format, args...)}
}

func statusOf(err error) status {
	if err == nil {
		return statusOK
	}
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	if _, ok := errors.AsType[cli.ExitCoder](err); ok { // help on an unknown topic
		return statusUsage
	}
	return statusFailed
}

// explain adds the cure to an error that has one.
func explain(err error) string {
	if reason, ok := errors.AsType[*fallback.Reason](err); ok {
		return err.Error() + "; " + reason.Cause.Advice()
	}
	return err.Error()
}
