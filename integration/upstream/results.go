package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rdmaconn/rdmaconn/integration/upstream/redirect"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A verdict is how a test ended.
type verdict string

const (
	passed     verdict = "PASS"
	failed     verdict = "FAIL"
	skipped    verdict = "SKIP"
	unfinished verdict = "no end"
)

// results are those of one run of a suite.
type results struct {
	tests map[string]verdict
	// said is what each test printed.
	said map[string][]string
	// broken is set if the program crashed, hung, or failed outside its tests.
	broken error
}

// marker starts the lines that are package testing's own, under -test.v=test2json.
const marker = "\x16"

func parseResults(output string, exit error) results {
	r := results{tests: map[string]verdict{}, said: map[string][]string{}}
	var current string
	var ended bool
	for line := range strings.Lines(output) {
		printed, framing, _ := strings.Cut(line, marker)
		if printed != "" {
			r.said[current] = append(r.said[current], printed)
		}
		switch words := strings.Fields(framing); {
		case len(words) == 1:
			current, ended = "", true
		case len(words) > 2 && words[0] == "===":
			current = words[2]
			if _, known := r.tests[current]; !known {
				r.tests[current] = unfinished
			}
		case len(words) > 2 && words[0] == "---":
			if test := words[2]; r.tests[test] != failed { // in an earlier round
				r.tests[test] = verdict(strings.TrimSuffix(words[1], ":"))
			}
		}
	}
	if !ended || exit != nil && len(r.with(failed)) == 0 {
		_, crash, _ := strings.Cut(output, "\npanic: ")
		r.broken = errors.Join(exit, errors.New(cmp.Or(crash, r.lastWords(current))))
	}
	return r
}

func (r results) with(v verdict) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.tests)), func(test string) bool { return r.tests[test] != v })
}

func (r results) lastWords(test string) string {
	const lines = 60
	said := r.said[test]
	return strings.Join(said[max(0, len(said)-lines):], "")
}

// compare requires that what passed on the control has passed with the library, and that nothing else has failed.
func compare(control, ours results, exceptions []exception) (differences error) {
	switch {
	case control.broken != nil:
		return fmt.Errorf("the control broke off: %w", control.broken)
	case ours.broken != nil:
		return fmt.Errorf("it broke off, with %q failed: %w", ours.with(failed), ours.broken)
	case len(control.with(passed)) == 0:
		return errors.New("no test passed on the control")
	}
	for _, test := range control.with(passed) {
		excepted := slices.ContainsFunc(exceptions, func(e exception) bool { return e.covers(test) })
		if got := ours.tests[test]; got != passed && got != failed && !excepted {
			differences = errors.Join(differences, fmt.Errorf("%s: %s\n%s", test, cmp.Or(got, "did not run"), ours.lastWords(test)))
		}
	}
	for _, test := range ours.with(failed) {
		if control.tests[test] != failed {
			differences = errors.Join(differences, fmt.Errorf("%s: %s\n%s", test, failed, ours.lastWords(test)))
		}
	}
	return differences
}

// countConnections reads package redirect's record. It requires some, and all on the transport.
func countConnections(record string, transport rconn.Transport) (dialled int, err error) {
	counts := map[string]int{}
	for line := range strings.Lines(record) {
		counts[strings.TrimSpace(line)]++
	}
	for _, end := range []redirect.End{redirect.Accepted, redirect.Dialled} {
		wanted := fmt.Sprint(end, " ", transport)
		if dialled = counts[wanted]; dialled == 0 {
			err = errors.Join(err, fmt.Errorf("no connection was %s on %s", end, transport))
		}
		delete(counts, wanted)
	}
	if len(counts) > 0 {
		err = errors.Join(err, fmt.Errorf("connections were on another transport: %v", counts))
	}
	return dialled, err
}
