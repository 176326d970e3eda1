//go:build linux

// Bench measures the library beside its rivals: natively over shared memory, and
// in guests over Soft-RoCE. It prints Markdown. docs/reference/performance.md has the method.
//
//	go run ./integration/bench -run 'shm/rtt/64B$'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

type options struct {
	pattern     *regexp.Regexp
	targetsOnly bool
	list        bool
	counts      bool
	rounds      int
	runTime     time.Duration
	kernel      testbed.Kernel
	chart       string
	profiles    string
	meter       meter // nil except in a guest that counts
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if job := os.Getenv(jobVariable); job != "" {
		err = work(job)
	} else {
		err = parseFlags().run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{pattern: regexp.MustCompile(""), kernel: testbed.Linux612}
	flag.Func("run", "run the rows whose names match this `pattern`", func(text string) (err error) {
		o.pattern, err = regexp.Compile(text)
		return err
	})
	flag.Func("kernel", "boot this kernel `series`, 6.12, 6.1 or newest (default 6.12)", func(name string) (err error) {
		o.kernel, err = testbed.ParseKernel(name)
		return err
	})
	flag.BoolVar(&o.targetsOnly, "targets", false, "run only the rows that have a target")
	flag.BoolVar(&o.list, "list", false, "print the rows' names, and run nothing")
	flag.BoolVar(&o.counts, "counts", false, "also count packets, system calls and wake-ups, in the rows that run in one guest")
	flag.IntVar(&o.rounds, "rounds", 0, "run each contender this many times (default 7)")
	flag.DurationVar(&o.runTime, "time", 0, "the length of one run (default 150ms natively, 300ms in a guest)")
	flag.StringVar(&o.chart, "chart", "", "draw the rows that have a target in this SVG `file`")
	flag.StringVar(&o.profiles, "profile", "", "write the library's CPU profiles to this `directory`")
	flag.Parse()
	return o
}

func (o options) run(ctx context.Context) error {
	chosen := o.choose(suites())
	switch node := testbed.Node(os.Getenv(testbed.NodeEnv)); {
	case flag.NArg() > 0:
		return fmt.Errorf("there is no argument such as %q; see -help", flag.Arg(0))
	case o.rounds < 0 || o.runTime < 0:
		return errors.New("-rounds and -time cannot be negative")
	case len(chosen) == 0:
		return fmt.Errorf("no row matches %q; -list shows them all", o.pattern)
	case o.list:
		for _, s := range chosen {
			for _, r := range s.rows {
				fmt.Println(r.name)
			}
		}
		return nil
	case node != "":
		return o.runAsGuest(ctx, node, chosen)
	}

	var results []result
	report := func(r result) error {
		results = append(results, r)
		printRow(os.Stdout, r)
		return o.saveProfiles(r)
	}
	var err error
	for _, s := range chosen {
		if printHeading(os.Stdout, s.title); s.guests == 0 {
			err = errors.Join(err, o.measureAll(ctx, s.rows, report))
		} else {
			err = errors.Join(err, o.measureInGuests(ctx, s.guests, report))
		}
	}
	if o.counts {
		printCounts(os.Stdout, results)
	}
	if o.chart != "" && err == nil {
		err = os.WriteFile(o.chart, drawChart(results), 0o644)
	}
	return err
}

func (o options) choose(all []*suite) []*suite {
	return slices.DeleteFunc(all, func(s *suite) bool {
		s.rows = slices.DeleteFunc(s.rows, func(r row) bool { return !o.pattern.MatchString(r.name) || o.targetsOnly && len(r.targets) == 0 })
		return len(s.rows) == 0
	})
}

// measureAll goes on after a failure, so that one row cannot cost a long run.
func (o options) measureAll(ctx context.Context, rows []row, report func(result) error) (failures error) {
	for _, r := range rows {
		measured, err := o.measure(ctx, r)
		if err == nil {
			err = report(measured)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", r.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return failures
}

func (o options) saveProfiles(r result) (err error) {
	for end, profile := range r.Profiles {
		name := strings.ReplaceAll(r.Row, "/", "-") + "-" + string(end) + ".pprof"
		err = errors.Join(err, os.MkdirAll(o.profiles, 0o755), os.WriteFile(filepath.Join(o.profiles, name), profile, 0o644))
	}
	return err
}
