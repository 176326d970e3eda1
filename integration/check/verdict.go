package main

import (
	"errors"
	"fmt"
	"strings"
)

// judge takes the verbose output of tests, and the error that their run ended
// with. Unless all ran and passed, it shows what they printed.
func judge(output string, runErr error) error {
	passed, said, err := tally(output)
	if err = errors.Join(runErr, err); err != nil {
		fmt.Print(said)
		return err
	}
	fmt.Printf("    %d tests passed\n", passed)
	return nil
}

// tally counts passes, and returns the lines that are more than routine.
func tally(output string) (passed int, said string, err error) {
	var rest strings.Builder
	for line := range strings.Lines(output) {
		switch text := strings.TrimSpace(line); {
		case strings.HasPrefix(text, "--- PASS"):
			passed++
		case strings.HasPrefix(text, "=== "):
		case strings.HasPrefix(text, "--- SKIP"):
			err = errors.Join(err, errors.New("a test was skipped: "+text))
			fallthrough
		default:
			rest.WriteString(line)
		}
	}
	if passed == 0 {
		err = errors.Join(err, errors.New("no test passed"))
	}
	return passed, rest.String(), err
}

func requirePassed(output string, names []string) (err error) {
	for _, name := range names {
		if !strings.Contains(output, "--- PASS: "+name+" (") {
			err = errors.Join(err, errors.New(name+" did not run"))
		}
	}
	return err
}
