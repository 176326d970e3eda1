//go:build linux && amd64

package bridge

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	_ "github.com/rdmaconn/rdmaconn/ibverbs"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// sources are embedded so that a change to one spoils the cached result of the tests.
//
//go:embed testdata/*.c
var sources embed.FS

var rdmaCore = testbed.ChosenRDMACore()

// dirVariable names the directory of the fake sysfs and the compiled libraries.
// Only a process that has the fake kernel has it.
const dirVariable = "RCONN_BRIDGE_TEST_DIR"

var dir = os.Getenv(dirVariable)

func TestMain(m *testing.M) {
	switch {
	case dir != "":
		if err := attachKernel(); err != nil {
			log.Fatal(err)
		}
	case missingTool() == nil:
		if err := runPreloaded(); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func missingTool() error {
	_, noCompiler := exec.LookPath("cc")
	_, noHeader := os.Stat(rdmaCore.IncludeDir() + "/infiniband/verbs.h")
	_, noProvider := os.Stat(rdmaCore.DriverDir() + "/irdma.driver")
	return errors.Join(noCompiler, noHeader, noProvider)
}

func needProviders(t testing.TB) {
	if dir == "" {
		t.Skipf("left out: the bridge's tests need a C compiler, libibverbs-dev and ibverbs-providers: %v", missingTool())
	}
}

func runPreloaded() error {
	dir, err := os.MkdirTemp("", "bridge")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	preload, _ := sources.ReadFile("testdata/preload.c")
	reference, _ := sources.ReadFile("testdata/reference.c")
	if err := errors.Join(
		compile(dir+"/preload.so", preload),
		compile(dir+"/reference.so", reference, "-I", rdmaCore.IncludeDir(), "-L", rdmaCore.LibraryDir(), "-libverbs"),
		writeSysfs(dir),
	); err != nil {
		return err
	}
	child := self(os.Args[1:]...)
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.Env = append(child.Env, dirVariable+"="+dir, "SYSFS_PATH="+dir, "LD_PRELOAD="+dir+"/preload.so", driver.PreferenceVariable+"=",
		"GODEBUG=clobberfree=1", "GORACE=atexit_sleep_ms=0",
		"MLX5_SCATTER_TO_CQE=0", "MLX5_STALL_CQ_POLL=0", // as in package oracle
		// With one arena and no caches, malloc's count is exact. It too overwrites what is freed.
		"GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.perturb=165")
	return child.Run()
}

func self(arguments ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", arguments...)
	cmd.Env, cmd.SysProcAttr = os.Environ(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func compile(library string, source []byte, options ...string) error {
	cc := exec.Command("cc", append([]string{"-O2", "-Wall", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-o", library, "-xc", "-"}, options...)...)
	cc.Stdin, cc.Env = bytes.NewReader(source), append(os.Environ(), "LD_PRELOAD=")
	if output, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s: %w: %s", filepath.Base(library), err, output)
	}
	return nil
}

func writeSysfs(root string) (err error) {
	write := func(name, content string) {
		path := filepath.Join(root, "class", name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content+"\n"), 0o644))
	}
	write("infiniband_verbs/abi_version", "6")
	for _, c := range cards {
		info := c.info()
		node, device := "infiniband_verbs/"+info.Node, "infiniband/"+info.Name
		write(node+"/ibdev", info.Name)
		write(node+"/dev", "1:3")
		write(node+"/abi_version", strconv.Itoa(info.ABI))
		write(device+"/node_type", "1: CA")
		write(device+"/device/modalias", fmt.Sprintf("pci:v%08Xd%08Xsv0", c.pciVendor, c.pciDevice))
	}
	return err
}
