//go:build linux && amd64

package oracle

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// messageKind is enum kind of testdata/wire.h.
type messageKind uint64

const (
	msgReply messageKind = iota
	msgCommand
	msgAlloc
	msgFree
	msgMap
	msgRinging
	msgStored
	msgOpen
	msgCreateCQ
	msgResizeCQ
	msgArmCQ
	msgCQEvent
	msgPollCQ
	msgCreateSRQ
	msgPostSRQ
	msgDestroySRQ
	msgCreateQP
	msgModifyQP
	msgPostSend
	msgPostRecv
	msgDestroyQP
	msgCreateAH
	msgTimeSends
)

// words are the body of a message.
type words []byte

func wordsOf(values ...uint64) words { return words(nil).put(values...) }

func (w words) put(values ...uint64) words {
	for _, value := range values {
		w = le.AppendUint64(w, value)
	}
	return w
}

func (w words) putBytes(b []byte) words {
	return append(append(w.put(uint64(len(b))), b...), make([]byte, -len(b)&7)...)
}

func (w *words) take() uint64 {
	value := le.Uint64(*w)
	*w = (*w)[8:]
	return value
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// rdmaCore has the providers.
var rdmaCore = testbed.ChosenRDMACore()

// programDir holds the compiled program for as long as the tests run.
var programDir string

func TestMain(m *testing.M) {
	defer func() { _ = os.RemoveAll(programDir) }()
	m.Run()
}

var compileProgram = sync.OnceValues(func() (program string, err error) {
	if programDir, err = os.MkdirTemp("", "oracle"); err != nil {
		return "", err
	}
	program = filepath.Join(programDir, "provider")
	sources, _ := filepath.Glob("testdata/*.c")
	// With -rdynamic, the libraries call the program's open, write and mmap.
	arguments := slices.Concat([]string{"-O2", "-Wall", "-U_FORTIFY_SOURCE", "-fPIE", "-pie", "-rdynamic", "-o", program}, sources)
	if rdmaCore.Prefix != "" {
		arguments = append(arguments, "-I", rdmaCore.IncludeDir(), "-L", rdmaCore.LibraryDir(), "-Xlinker", "-rpath="+rdmaCore.LibraryDir())
	}
	arguments = append(arguments, "-libverbs")
	if output, err := exec.Command("cc", arguments...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return program, nil
})

// A process runs a provider over a fake kernel.
type process struct {
	t      testing.TB
	pid    int
	kernel *fakeKernel
	to     *os.File
	from   *bufio.Reader
	// watchdog kills the process. It runs only while we wait for that.
	watchdog *time.Timer
}

const patience = time.Minute

func startProcess(t testing.TB, k *fakeKernel) *process {
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("left out: the comparison needs a C compiler")
	}
	for _, file := range []string{rdmaCore.IncludeDir() + "/infiniband/verbs.h", rdmaCore.DriverDir() + "/" + k.subject.Provider + ".driver"} {
		if _, err := os.Stat(file); err != nil {
			t.Skipf("left out: the comparison needs libibverbs-dev and ibverbs-providers: %v", err)
		}
	}
	program, err := compileProgram()
	require.NoError(t, err)

	theirInput, to := blockingPipe(t)
	from, theirOutput := blockingPipe(t)
	cmd := exec.Command(program, strconv.FormatUint(uverbs.Address(k.memory), 10), strconv.Itoa(arenaSize))
	cmd.ExtraFiles = []*os.File{theirInput, theirOutput, k.file}
	cmd.Stderr = os.Stderr
	// The tunables make malloc return zeros. Providers leave unused fields, such
	// as an address handle's VLAN, as malloc gave them.
	cmd.Env = []string{"SYSFS_PATH=" + fakeSysfs(t, k), "GLIBC_TUNABLES=glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"}
	cmd.Env = append(cmd.Env, "QELR_DEBUG_FILE="+os.DevNull) // qedr's logs each refusal and failure
	cmd.Env = append(cmd.Env, k.subject.Env...)
	require.NoError(t, cmd.Start())
	require.NoError(t, errors.Join(theirInput.Close(), theirOutput.Close()))
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		require.NoError(t, errors.Join(to.Close(), from.Close()))
	})
	watchdog := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	watchdog.Stop()
	return &process{t: t, pid: cmd.Process.Pid, kernel: k, to: to, from: bufio.NewReader(from), watchdog: watchdog}
}

// blockingPipe keeps clear of Go's poller, which would double each exchange's cost.
func blockingPipe(t testing.TB) (r, w *os.File) {
	var ends [2]int
	require.NoError(t, syscall.Pipe2(ends[:], syscall.O_CLOEXEC))
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe")
}

// fakeSysfs returns a tree in which libibverbs finds one device.
func fakeSysfs(t testing.TB, k *fakeKernel) string {
	root, info, nodeType := t.TempDir(), k.info(), "1: CA"
	if info.IWARP {
		nodeType = "4: RNIC"
	}
	device := "infiniband/" + info.Name
	var gid [][]byte
	for group := range slices.Chunk(localGID[:], 2) {
		gid = append(gid, fmt.Appendf(nil, "%x", group))
	}
	files := map[string]string{
		"infiniband_verbs/abi_version":         "6",
		"infiniband_verbs/uverbs0/ibdev":       info.Name,
		"infiniband_verbs/uverbs0/dev":         "1:3",
		"infiniband_verbs/uverbs0/abi_version": strconv.Itoa(info.ABI),
		device + "/node_type":                  nodeType,
		device + "/device/modalias":            fmt.Sprintf("pci:v%08Xd%08Xsv0", k.subject.PCIVendor, k.subject.PCIDevice),
		device + "/ports/1/gids/0":             string(bytes.Join(gid, []byte(":"))),
	}
	for index := range gidCount {
		kind := "IB/RoCE v1"
		if isRoCEv2(index) {
			kind = "RoCE v2"
		}
		files[fmt.Sprintf("%s/ports/1/gid_attrs/types/%d", device, index)] = kind
	}
	for name, content := range files {
		path := filepath.Join(root, "class", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content+"\n"), 0o644))
	}
	return root
}

func (p *process) transmit(kind messageKind, body words) {
	if _, err := p.to.Write(append(wordsOf(uint64(kind), uint64(len(body)/8)), body...)); err != nil {
		p.t.Fatalf("the provider's process has died: %v", err)
	}
}

func (p *process) read(count uint64) words {
	body := make(words, 8*count)
	p.watchdog.Reset(patience)
	defer p.watchdog.Stop()
	if _, err := io.ReadFull(p.from, body); err != nil {
		p.t.Fatalf("the provider's process has died or hung: %v", err)
	}
	return body
}

// call runs one verb, and plays the kernel until it returns.
func (p *process) call(verb messageKind, arguments words) (words, error) {
	p.transmit(verb, arguments)
	for k := p.kernel; ; {
		header := p.read(2)
		kind, body := messageKind(header.take()), p.read(header.take())
		switch kind {
		case msgReply:
			if errno := syscall.Errno(body.take()); errno != 0 {
				return body, errno
			}
			return body, nil
		case msgStored:
			for len(body) > 0 {
				k.seen.Stores = append(k.seen.Stores, store{body.take(), int(body.take()), int(body.take()), body.take()})
			}
		default:
			answer, err := p.serve(kind, body)
			errno, ok := errors.AsType[syscall.Errno](err)
			require.True(p.t, ok || err == nil, "a kernel fails with an errno, not with %v", err)
			p.transmit(msgReply, append(wordsOf(uint64(errno)), answer...))
		}
	}
}

func (p *process) serve(kind messageKind, body words) (words, error) {
	switch k := p.kernel; kind {
	case msgCommand:
		size := body.take()
		response, err := p.write(body[:size])
		return words(nil).putBytes(response), err
	case msgAlloc:
		memory, err := k.Alloc(int(body.take()))
		return wordsOf(uverbs.Address(memory)), err
	case msgMap:
		size := int(body.take())
		memory, err := k.mapPage(body.take(), size)
		return wordsOf(uverbs.Address(memory)), err
	case msgFree:
		return nil, k.freeAt(body.take())
	case msgRinging:
		k.ringing()
		return nil, nil
	}
	return nil, fmt.Errorf("unknown message %d", kind)
}

// write runs a command in the form that a write to the device has.
func (p *process) write(written []byte) (response []byte, err error) {
	const headerSize, extendedHeaderSize, extended = 8, 24, 1 << 31
	cmd := uverbs.Command(le.Uint32(written))
	h, ok := handlers[cmd]
	if !ok {
		return nil, syscall.EOPNOTSUPP
	}
	request, responseSize := written[headerSize:], 4*int(le.Uint16(written[6:]))
	if cmd&extended != 0 {
		request, responseSize = written[extendedHeaderSize:], 8*int(le.Uint16(written[6:])+le.Uint16(written[18:]))
	}
	response = make([]byte, responseSize)
	return response, h.run(p.kernel, request[:h.requestSize], response[:h.responseSize],
		uverbs.Private{Request: request[h.requestSize:], Response: response[h.responseSize:]})
}
