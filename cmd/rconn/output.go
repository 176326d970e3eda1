package main

import (
	"encoding/json"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

const jsonFlag = "json"

// A report is something that a command has to say. With -json it is marshalled,
// so its field names are as lasting as the library's.
type report interface {
	// lines is the report for people. The printer escapes each line.
	lines() []string
}

// A printer is the only way from a command to the terminal, so that no string of
// a peer or the kernel gets there unescaped. It is safe for concurrent use.
type printer struct {
	json bool

	mu  sync.Mutex
	out io.Writer
}

func newPrinter(cmd *cli.Command, out io.Writer) *printer {
	return &printer{json: cmd.Bool(jsonFlag), out: out}
}

func (p *printer) print(r report) error {
	var text strings.Builder
	if p.json {
		object, err := json.Marshal(r)
		if err != nil {
			return err
		}
		text.WriteString(printable.JSON(object) + "\n")
	} else {
		for _, line := range r.lines() {
			text.WriteString(printable.Text(line) + "\n")
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := io.WriteString(p.out, text.String())
	return err
}

// brief keeps three or four digits.
func brief(d time.Duration) string {
	unit := time.Nanosecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
