package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// license is what the kernel asks of a program that reads its memory.
const license = "Dual BSD/GPL"

func (t *Tracer) attach() error {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return fmt.Errorf("%w: tracing needs amd64 or arm64", errors.ErrUnsupported)
	}
	s := new(kernelSession)
	gaps, err := s.open(t.config.ringSize())
	if err != nil {
		_ = s.close()
		return blamePrivilege(err)
	}
	// After attaching, so that no connection falls between the two.
	existing, err := existingEnds()
	if err != nil {
		gaps = append(gaps, fmt.Errorf("QP errors of older connections will have no addresses: %w", err))
	}
	t.session, t.gaps, t.tracker = s, gaps, newTracker(monotonicClock(), existing)
	return nil
}

func blamePrivilege(err error) error {
	// Lockdown shows only as a program that the verifier does not like.
	if mode, _ := os.ReadFile("/sys/kernel/security/lockdown"); bytes.Contains(mode, []byte("[confidentiality]")) {
		return fmt.Errorf("%w: the kernel is in lockdown; boot it with lockdown=integrity", ErrNoPrivilege)
	}
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w: run as root, and a container with --privileged", ErrNoPrivilege)
	}
	return err
}

func monotonicClock() func(uint64) time.Time {
	var base unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &base) // it cannot fail for this clock
	now := time.Now()
	return func(stamp uint64) time.Time { return now.Add(time.Duration(int64(stamp) - base.Nano())) }
}

func (s *kernelSession) open(ringSize uint32) (gaps []error, err error) {
	if s.counts, err = ebpf.NewMap(&ebpf.MapSpec{Name: "rconn_counts", Type: ebpf.Array, KeySize: 4, ValueSize: 16, MaxEntries: 1}); err != nil {
		return nil, fmt.Errorf("making an eBPF map: %w", err)
	}
	if s.marks, err = ebpf.NewMap(&ebpf.MapSpec{Name: "rconn_marks", Type: ebpf.LRUHash, KeySize: 8, ValueSize: 8, MaxEntries: maxMarks}); err != nil {
		return nil, fmt.Errorf("making an eBPF map: %w", err)
	}
	if s.ring, err = ebpf.NewMap(&ebpf.MapSpec{Name: "rconn_events", Type: ebpf.RingBuf, MaxEntries: ringSize}); err != nil {
		return nil, fmt.Errorf("making an eBPF ring of %d bytes: %w", ringSize, err)
	}
	if s.reader, err = ringbuf.NewReader(s.ring); err != nil {
		return nil, err
	}
	types := kernelTypes{btf.NewCache()}
	if _, err := types.Kernel(); err != nil {
		return nil, fmt.Errorf("%w: the kernel needs CONFIG_DEBUG_INFO_BTF, and /sys/kernel/btf must be visible (%w)", ErrNoBTF, err)
	}
	for index, probe := range probes {
		switch err := s.attach(index, types); {
		case err == nil:
		case probe.tracepoint != "":
			return nil, err
		case errors.Is(err, errNotLoaded) && probe.module == "rdma_rxe": // most hosts have no use for it
		default:
			gaps = append(gaps, fmt.Errorf("cannot show %s: function %s: %w", probe.shows, probe.function, err))
		}
	}
	return gaps, nil
}

func (s *kernelSession) attach(index int, types kernelTypes) error {
	for _, role := range probes[index].roles() {
		if err := s.attachAs(role, index, types); err != nil {
			return err
		}
	}
	return nil
}

func (s *kernelSession) attachAs(as role, index int, types kernelTypes) error {
	probe := probes[index]
	spec := &ebpf.ProgramSpec{Name: "rconn_trace", Type: ebpf.RawTracepoint, License: license}
	if probe.function != "" {
		spec.Type = ebpf.Kprobe // not fentry, which can be preempted and would need a backup
	}
	var err error
	spec.Instructions, err = assemble(index, as, types.find, maps{ring: s.ring.FD(), counts: s.counts.FD(), marks: s.marks.FD()})
	if errors.Is(err, errNotLoaded) && probe.tracepoint != "" {
		return fmt.Errorf("%w %s: %w; `modprobe rdma_ucm` loads it", ErrNoTracepoint, probe.tracepoint, err)
	} else if err != nil {
		return err
	}
	// Only a collection can share the parsed BTF.
	loaded, err := ebpf.NewCollectionWithOptions(
		&ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{spec.Name: spec}}, ebpf.CollectionOptions{Cache: types.Cache})
	if err != nil {
		return err
	}
	program := loaded.Programs[spec.Name]
	s.programs = append(s.programs, loadedProgram{program, as})

	// Neither kind of link needs tracefs.
	var attached link.Link
	if probe.function != "" {
		attached, err = link.Kprobe(probe.function, program, nil)
	} else {
		attached, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: probe.tracepoint, Program: program})
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w %s in module %s: it takes Linux 5.11 or later, with CONFIG_BPF_EVENTS", ErrNoTracepoint, probe.tracepoint, probe.module)
		}
	}
	if err == nil {
		s.links = append(s.links, attached)
	}
	return err
}

var errNotLoaded = errors.New("is not loaded")

type kernelTypes struct{ *btf.Cache }

// find looks in the module, and then in the kernel, into which it may be built.
func (k kernelTypes) find(module, name string) (*btf.Struct, error) {
	ofModule, moduleErr := k.Module(module)
	ofKernel, _ := k.Kernel()
	for _, spec := range []*btf.Spec{ofModule, ofKernel} {
		if spec == nil {
			continue
		}
		candidates, _ := spec.AnyTypesByName(name)
		for _, candidate := range candidates {
			if found, ok := candidate.(*btf.Struct); ok {
				return found, nil
			}
		}
	}
	if moduleErr == nil {
		return nil, fmt.Errorf("%w for struct %s in module %s", ErrNoBTF, name, module)
	}
	if _, err := os.Stat("/sys/module/" + module); err != nil {
		return nil, fmt.Errorf("module %s %w", module, errNotLoaded)
	}
	return nil, fmt.Errorf("%w for module %s: it must be built with CONFIG_DEBUG_INFO_BTF_MODULES (%w)", ErrNoBTF, module, moduleErr)
}
