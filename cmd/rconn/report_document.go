package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

type partName string

const (
	doctorPart partName = "doctor"
	suitePart  partName = "suite"
	benchPart  partName = "bench"
	serverPart partName = "bench -l"
)

var partNames = []partName{doctorPart, suitePart, benchPart, serverPart}

type partResult struct {
	Passed  bool
	Outcome string
	Output  []string
}

func notRun(why error) partResult { return partResult{Outcome: fmt.Sprint("NOT RUN: ", why)} }

type hostResults struct {
	label     string
	inventory []string
	parts     map[partName]partResult
}

// A document is the file that `rconn report` writes. All its text has been through a redact.Redactor.
type document struct {
	hosts   [2]hostResults // the lower address first
	trouble string
}

func newDocument() (d document) {
	for i, label := range []string{"A", "B"} {
		d.hosts[i] = hostResults{label: label, parts: map[partName]partResult{}}
		for _, part := range partNames {
			d.hosts[i].parts[part] = partResult{Outcome: "NO RESULT"}
		}
	}
	return d
}

func (d document) summary() (parts []partEnded) {
	for _, part := range partNames {
		for _, host := range d.hosts {
			parts = append(parts, partEnded{"part", host.label, part, host.parts[part].Passed, host.parts[part].Outcome})
		}
	}
	return parts
}

func (d document) passed() bool {
	return !slices.ContainsFunc(d.summary(), func(part partEnded) bool { return !part.Passed })
}

// markdown indents all but its own titles, so that no text can become a link or a mention.
func (d document) markdown() string {
	var text strings.Builder
	section := func(title string, lines []string) {
		if len(lines) == 0 {
			return
		}
		text.WriteString(title + "\n\n")
		for _, line := range lines {
			text.WriteString(strings.TrimRight("    "+printable.Text(line), " ") + "\n")
		}
		text.WriteString("\n")
	}
	var summary []string
	for _, part := range d.summary() {
		summary = append(summary, part.lines()...)
	}
	if d.trouble != "" {
		summary = append(summary, "", d.trouble)
	}
	section("# rconn report", summary)
	for _, host := range d.hosts {
		section("## Host "+host.label, host.inventory)
	}
	for _, part := range partNames {
		for _, host := range d.hosts {
			section(fmt.Sprintf("## %s on %s", part, host.label), host.parts[part].Output)
		}
	}
	return text.String()
}

// save waits for the disk, since the next part could bring the kernel down.
func (d document) save(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(d.markdown())
	return errors.Join(err, file.Close())
}

// A part keeps its first lines, which have the first failure, and its last, which have the verdict.
const (
	firstLines, lastLines = 300, 100
	longestLine           = 400
)

// clean redacts before it shortens, since half an address would not be found.
func clean(lines []string, redact func(string) string) []string {
	if extra := len(lines) - firstLines - lastLines; extra > 1 {
		lines = slices.Concat(lines[:firstLines], []string{fmt.Sprintf("[%d lines are left out]", extra)}, lines[len(lines)-lastLines:])
	}
	if len(lines) == 0 {
		return nil
	}
	cleaned := make([]string, len(lines))
	for i, line := range lines {
		cleaned[i] = cleanLine(redact(line))
	}
	return cleaned
}

func cleanLine(line string) string {
	if line = strings.ReplaceAll(line, "\t", "  "); len(line) > longestLine {
		return strings.ToValidUTF8(line[:longestLine-len("...")], "") + "..."
	}
	return line
}

type partEnded struct {
	Event   string   `json:"event"`
	Host    string   `json:"host"`
	Part    partName `json:"part"`
	Passed  bool     `json:"passed"`
	Outcome string   `json:"outcome"`
}

func (p partEnded) lines() []string {
	return []string{fmt.Sprintf("%-8s on %s  %s", p.Part, p.Host, p.Outcome)}
}
