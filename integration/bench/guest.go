//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// resultPrefix starts each line of the guest's console that holds a result.
const resultPrefix = "result: "

// runAsGuest is the part of one guest.
func (o options) runAsGuest(ctx context.Context, node testbed.Node, chosen []*suite) error {
	const usualMemlock = 8 << 20
	var err error
	guests := 1
	if node != testbed.Alone {
		guests, err = 2, joinSMC()
	} else if o.counts {
		o.meter, err = startMeter()
	}
	if err := errors.Join(err, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: usualMemlock, Max: usualMemlock})); err != nil {
		return err
	}
	if node == testbed.Second {
		return serveAsAgent()
	}
	own := chosen[slices.IndexFunc(chosen, func(s *suite) bool { return s.guests == guests })]
	return o.measureAll(ctx, own.rows, func(r result) error {
		line, err := json.Marshal(r)
		fmt.Printf("%s%s\n", resultPrefix, line)
		return err
	})
}

// onOneCPU is for work that has a guest's kernel patch its own code, which under emulation is safe
// only while one CPU runs.
func onOneCPU(work func() error) error {
	const online = "/sys/devices/system/cpu/cpu1/online"
	return errors.Join(os.WriteFile(online, []byte("0"), 0), work(), os.WriteFile(online, []byte("1"), 0))
}

// measureInGuests has this program, with the same flags, run a suite in one boot.
func (o options) measureInGuests(ctx context.Context, guests int, report func(result) error) error {
	programs, err := os.MkdirTemp("", "rdmaconn-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(programs)
	if err := buildPrograms(ctx, programs); err != nil {
		return err
	}

	console, guest := io.Pipe()
	job := testbed.Job{Kernel: o.kernel, Programs: programs, Command: append([]string{"bench"}, os.Args[1:]...), Timeout: time.Hour, Console: guest}
	if guests == 2 {
		job.PeerCommand, job.SMC = job.Command, true
	}
	go func() { guest.CloseWithError(job.Run(ctx)) }()
	var failures error
	var chatter strings.Builder
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return failures
		} else if err != nil {
			return errors.Join(failures, fmt.Errorf("%w\n%s%s", err, &chatter, line))
		}
		var r result
		if _, encoded, found := strings.Cut(line, resultPrefix); !found {
			chatter.WriteString(line)
		} else if err := json.Unmarshal([]byte(encoded), &r); err != nil {
			failures = errors.Join(failures, fmt.Errorf("a result from the guest is garbled: %w", err))
		} else {
			failures = errors.Join(failures, report(r))
		}
	}
}

func buildPrograms(ctx context.Context, directory string) error {
	if _, err := os.Stat("integration/bench"); err != nil {
		return errors.New("run this from the root of the repository")
	}
	if err := testbed.Install(ctx); err != nil {
		return err
	}
	for _, command := range [][]string{
		{"env", "CGO_ENABLED=0", "go", "build", "-o", directory, "./integration/bench"},
		{"env", "CGO_ENABLED=0", "go", "build", "-tags", "ibverbs", "-o", filepath.Join(directory, bridged), "./integration/bench"},
		{"gcc", "-O2", "-Wall", "-Werror", "-o", filepath.Join(directory, opener), "integration/bench/testdata/opener.c", "-lrdmacm"},
	} {
		if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, output)
		}
	}
	return nil
}
