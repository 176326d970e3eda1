package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// RDMACore is a major version of rdma-core: libibverbs, its providers, librdmacm and their programs.
type RDMACore string

// The versions that the test bed has.
const (
	// RDMACore44 is Debian 12's, which is the host's own.
	RDMACore44 RDMACore = "44"
	// RDMACore65 is conda-forge's.
	RDMACore65 RDMACore = "65"
)

// RDMACores lists them all, the usual one first.
var RDMACores = []RDMACore{RDMACore44, RDMACore65}

// ParseRDMACore returns the version with the given name.
func ParseRDMACore(name string) (RDMACore, error) {
	if !slices.Contains(RDMACores, RDMACore(name)) {
		return "", fmt.Errorf("unknown version of rdma-core %q: use one of %v", name, RDMACores)
	}
	return RDMACore(name), nil
}

// An Installation is a version of rdma-core, and where it is.
type Installation struct {
	Version RDMACore
	// Prefix is empty for the host's own. Another has its prefix compiled in, so
	// it cannot be moved, and a guest sees it at the same path.
	Prefix string
}

const (
	versionEnv = "RCONN_TESTBED_RDMA_CORE"
	prefixEnv  = "RCONN_TESTBED_RDMA_CORE_PREFIX"
)

// ChosenRDMACore returns the installation whose Environment this process has.
// Outside the test bed that is the host's own, with no Version.
func ChosenRDMACore() Installation {
	return Installation{RDMACore(os.Getenv(versionEnv)), os.Getenv(prefixEnv)}
}

// Install returns that version, which it puts in the user's cache on first use.
// The empty version is the usual one.
func (c RDMACore) Install(ctx context.Context) (Installation, error) {
	if c == "" || c == RDMACore44 {
		return Installation{Version: RDMACore44}, nil
	}
	cache, err := cacheDir()
	if err != nil {
		return Installation{}, err
	}
	// This is the path that micromamba will write into the libraries.
	if cache, err = filepath.EvalSymlinks(cache); err != nil {
		return Installation{}, err
	}
	i := Installation{c, filepath.Join(cache, "rdma-core-"+string(c))}
	whole := filepath.Join(i.Prefix, "installed")
	if _, err := os.Stat(whole); err == nil {
		return i, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return Installation{}, fmt.Errorf("rdma-core %s comes from conda-forge: install micromamba as its manual says, "+
			"and put it on the PATH, or keep to Debian's with -rdma-core %s: %w", c, RDMACore44, err)
	}
	// With no rename to make it atomic, a lock keeps two runs apart and a last file marks the end.
	const install = `test -e "$1" || { rm -rf "$0" &&
		micromamba create --yes --quiet --prefix "$0" --override-channels --channel conda-forge "$2" >&2 &&
		chmod -R a+rX "$0" && touch "$1"; }`
	if _, err := tool(ctx, "", "flock", i.Prefix+".lock", "sh", "-c", install, i.Prefix, whole, "rdma-core="+string(c)); err != nil {
		return Installation{}, fmt.Errorf("installing rdma-core %s: %w", c, err)
	}
	return i, nil
}

// Environment makes a process find this installation's libraries and programs, and then those on path.
func (i Installation) Environment(path string) []string {
	chosen := []string{versionEnv + "=" + string(i.Version), prefixEnv + "=" + i.Prefix}
	if i.Prefix == "" {
		return append(chosen, "PATH="+path)
	}
	return append(chosen, "PATH="+i.Prefix+"/bin:"+path, "LD_LIBRARY_PATH="+i.LibraryDir())
}

// LibraryDir holds libibverbs and librdmacm.
func (i Installation) LibraryDir() string {
	if i.Prefix == "" {
		return "/usr/lib/x86_64-linux-gnu"
	}
	return i.Prefix + "/lib"
}

// IncludeDir holds infiniband/verbs.h.
func (i Installation) IncludeDir() string {
	if i.Prefix == "" {
		return "/usr/include"
	}
	return i.Prefix + "/include"
}

// DriverDir holds a file for each provider.
func (i Installation) DriverDir() string { return i.Prefix + "/etc/libibverbs.d" }

// Major returns the version that is installed, whatever was chosen, or 0 if it cannot tell.
func (i Installation) Major() (major int) {
	file, _ := filepath.EvalSymlinks(i.LibraryDir() + "/libibverbs.so.1")
	if library := mappedLibrary.FindStringSubmatch(file); library != nil {
		major, _ = strconv.Atoi(library[2])
	}
	return major
}

// A library's file has rdma-core's version after that of its ABI: libibverbs.so.1.14.44.0.
var mappedLibrary = regexp.MustCompile(`(?m)/(lib(?:ibverbs|rdmacm|mlx4|mlx5)\.so\.1\.\d+\.(\d+)\.\d+)$`)

// VerifyProcess fails unless a running process has loaded this version, and no other. Providers
// follow from that, because libibverbs takes only those of its own private ABI.
func (i Installation) VerifyProcess(pid int) error {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	return i.verifyMaps(string(maps))
}

func (i Installation) verifyMaps(maps string) error {
	libraries := mappedLibrary.FindAllStringSubmatch(maps, -1)
	if len(libraries) == 0 {
		return errors.New("the process has loaded no library of rdma-core")
	}
	for _, library := range libraries {
		if i.Version != "" && RDMACore(library[2]) != i.Version {
			return fmt.Errorf("the process has loaded %s, which is not of rdma-core %s", library[1], i.Version)
		}
	}
	return nil
}
