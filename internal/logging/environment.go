// Package logging has the logger that RCONN_LOG asks for, and keeps repeats out of any log.
package logging

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
)

// Variable names the environment variable that stands in for Config.Logger.
const Variable = "RCONN_LOG"

// There is one logger for each level, because repeats are counted by logger.
var (
	debugLogger = newLogger(slog.LevelDebug)
	infoLogger  = newLogger(slog.LevelInfo)
	warnLogger  = newLogger(slog.LevelWarn)
	errorLogger = newLogger(slog.LevelError)
)

func newLogger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(stderr{}, &slog.HandlerOptions{Level: level})).With("logger", "rconn")
}

// stderr follows a program that replaces os.Stderr.
type stderr struct{}

func (stderr) Write(p []byte) (int, error) { return os.Stderr.Write(p) }

// FromEnvironment returns nil if the log is off. An env file, unlike a shell, leaves quotes in the value.
func FromEnvironment() (*slog.Logger, error) {
	switch setting := os.Getenv(Variable); strings.ToLower(strings.Trim(setting, "\"' \t\r\n,;")) {
	case "", "off", "none", "0", "false", "no":
		return nil, nil
	case "debug", "trace":
		return debugLogger, nil
	case "info", "on", "1", "true", "yes":
		return infoLogger, nil
	case "warn", "warning":
		return warnLogger, nil
	case "error", "err":
		return errorLogger, nil
	default:
		return nil, fmt.Errorf("%s is %q; it must be debug, info, warn, error or off", Variable, setting)
	}
}
