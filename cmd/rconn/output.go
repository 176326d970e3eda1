package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/urfave/cli/v3"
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
		text.WriteString(escapeJSON(object) + "\n")
	} else {
		for _, line := range r.lines() {
			text.WriteString(escape(line) + "\n")
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := io.WriteString(p.out, text.String())
	return err
}

// escape spells out, as Go would, whatever is not a printable character.
func escape(text string) string {
	var safe strings.Builder
	for text != "" {
		r, width := utf8.DecodeRuneInString(text)
		character := text[:width]
		if !strconv.IsPrint(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		safe.WriteString(character)
		text = text[width:]
	}
	return safe.String()
}

// escapeJSON covers what JSON allows and terminals obey: DEL, the C1 controls and
// the marks that turn text around.
func escapeJSON(object []byte) string {
	var safe strings.Builder
	for _, r := range string(object) {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// brief keeps three or four digits.
func brief(d time.Duration) string {
	unit := time.Nanosecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
