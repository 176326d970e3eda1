//go:build linux && (amd64 || arm64)

package trap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Store is one instruction's write to the page.
type Store struct {
	Offset int
	Bytes  []byte
	// FencesBefore and FencesAfter are the barriers on either side of the
	// instruction, in the text of its function.
	FencesBefore, FencesAfter []Fence
}

// A Fence is a barrier instruction, as the processor's manual names it.
type Fence string

// A fault is what the handler notes. The assembly knows this layout.
type fault struct {
	address uintptr
	context [1024]byte // the start of the kernel's ucontext
}

func (f *fault) word(offset int) uint64 { return binary.LittleEndian.Uint64(f.context[offset:]) }

const maxFaults = 128

// Only the handler writes these.
var (
	faults     [maxFaults]fault
	faultCount uint64
)

// handlerAddress returns the handler's entry, which has the C calling convention.
func handlerAddress() uintptr

// sigaction is the kernel's struct.
type sigaction struct{ handler, flags, restorer, mask uintptr }

func swapAction(next, previous *sigaction) error {
	const maskSize = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGSEGV),
		uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)), maskSize, 0, 0)
	if errno != 0 {
		return fmt.Errorf("sigaction: %w", errno)
	}
	return nil
}

// Stores runs a function on a page and returns its stores, in order. Any other
// access is an error. It takes over SIGSEGV, so nothing else may run meanwhile.
func Stores(run func(page []byte)) (stores []Store, err error) {
	page, err := unix.Mmap(-1, 0, unix.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(page)) }()

	var runtimes sigaction
	if err := swapAction(nil, &runtimes); err != nil {
		return nil, err
	}
	ours := runtimes // for its signal stack and its way back
	ours.handler, faultCount = handlerAddress(), 0
	if err := swapAction(&ours, nil); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, swapAction(&runtimes, nil)) }()

	run(page)
	if faultCount > maxFaults {
		return nil, fmt.Errorf("%d accesses are too many to note", faultCount)
	}
	for i := range faultCount {
		f := &faults[i]
		pc := uintptr(f.word(pcOffset))
		start, end := bounds(pc)
		stored, ok := f.decode(text(pc, end))
		if !ok {
			return nil, fmt.Errorf("%s reads the page, or has an unknown store at %#x", runtime.FuncForPC(pc).Name(), pc)
		}
		stores = append(stores, Store{
			Offset: int(f.address - uintptr(unsafe.Pointer(&page[0]))), Bytes: stored,
			FencesBefore: fencesIn(text(start, pc)), FencesAfter: fencesIn(text(pc, end)),
		})
	}
	return stores, nil
}

// Fences returns the barriers in an assembly function that has been linked in.
// Go code cannot take such a function's address, only that of a wrapper, so the
// search is by name. It starts here: a package's text follows that of its imports.
func Fences(function string) ([]Fence, error) {
	const alignment = 16
	for pc := handlerAddress(); runtime.FuncForPC(pc) != nil; pc += alignment {
		f := runtime.FuncForPC(pc)
		if file, _ := f.FileLine(pc); strings.HasSuffix(f.Name(), function) && strings.HasSuffix(file, ".s") {
			return fencesIn(text(bounds(pc))), nil
		}
	}
	return nil, fmt.Errorf("no assembly function is named %s", function)
}

// bounds returns where the function around an instruction starts and ends.
func bounds(pc uintptr) (start, end uintptr) {
	start = runtime.FuncForPC(pc).Entry()
	for end = pc; runtime.FuncForPC(end).Entry() == start; {
		end++
	}
	return start, end
}

// text returns the program's own instructions, which never move.
//
//go:nocheckptr
func text(start, end uintptr) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, start)), end-start)
}

func fencesIn(code []byte) (found []Fence) {
	for offset := 0; offset < len(code); offset += instructionAlignment {
		for fence, encoding := range encodings {
			if strings.HasPrefix(string(code[offset:]), encoding) {
				found = append(found, fence)
			}
		}
	}
	return found
}
