package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Host is what was found on this machine.
type Host struct {
	Kernel  string    `json:"kernel"`
	Memlock Allowance `json:"memlock"`
	Devices []Device  `json:"devices"`
	// Transports is the list in force, or nil if RCONN_TRANSPORTS is wrong.
	Transports []rconn.Transport `json:"transports,omitempty"`
	Problems   []Problem         `json:"-"` // each is a report of its own
}

// Usable reports whether the host has no problem worse than a warning.
func (h Host) Usable() bool {
	return !slices.ContainsFunc(h.Problems, func(p Problem) bool { return !p.Warning })
}

// An Allowance is RLIMIT_MEMLOCK, and what it comes to.
type Allowance struct {
	Unlimited bool   `json:"unlimited"`
	Bytes     uint64 `json:"bytes,omitempty"`
	// Exempt says that the process has CAP_IPC_LOCK, and may exceed the limit.
	Exempt bool `json:"exempt"`
	// Connections is how many idle ones of the default sizes fit in the limit.
	Connections uint64 `json:"connections,omitempty"`
}

const (
	// idleBuffers is what a connection pins, apart from an adapter's rings.
	idleBuffers = 16 << 10
	// enoughMemlock lets one connection grow to its largest buffers, which must
	// fit in half of the limit.
	enoughMemlock = 4 << 20
)

// Host examines this machine. If ctx ends, the self-tests are left out.
func (d Doctor) Host(ctx context.Context) Host {
	machine := rdma.HostOf(ctx).Verbs
	kernel := uverbs.Host(machine).Kernel()
	host := Host{Kernel: d.read("proc/sys/kernel/osrelease"), Devices: []Device{}}
	found, err := kernel.Devices()
	switch {
	case errors.Is(err, verbs.ErrUnsupported):
		host.add(Problem{Cause: Unsupported, Text: err.Error(), Cure: lookInto("run on such a host, or do with TCP or QUIC", "uname -sm")})
		return host
	case err != nil:
		cure := lookInto("let the process open a netlink socket", "rdma dev show")
		cure.Systemd = "in the unit, add AF_NETLINK to RestrictAddressFamilies="
		host.add(Problem{Cause: Failed, Text: err.Error(), Cure: cure})
	case len(found) == 0:
		host.add(d.whyNoDevice())
	default:
		host.add(d.checkCM(kernel)...)
		d.examineDevices(ctx, machine, found, &host)
	}
	host.Memlock = d.allowance(machine.MemlockLimit(), host.Devices)
	if !slices.ContainsFunc(host.Problems, func(p Problem) bool { return p.Cause == Memlock }) {
		host.add(host.Memlock.problems()...)
	}
	host.checkSettings()
	return host
}

func (h *Host) add(problems ...Problem) { h.Problems = append(h.Problems, problems...) }

func (d Doctor) examineDevices(ctx context.Context, machine verbs.Host, found []uverbs.DeviceInfo, host *Host) {
	var problems []Problem
	for _, info := range found {
		device, trouble := d.examineDevice(ctx, machine, info)
		host.Devices, problems = append(host.Devices, device), append(problems, trouble...)
	}
	oneWorks := slices.ContainsFunc(host.Devices, func(device Device) bool { return device.Usable })
	for _, problem := range problems {
		problem.Warning = oneWorks
		host.add(problem)
	}
}

func (d Doctor) whyNoDevice() Problem {
	if hidden := d.glob("sys/class/infiniband/*"); len(hidden) > 0 && !d.exists("sys/class/infiniband_verbs") {
		return Problem{
			Cause: NoModule, Cure: loadModule("ib_uverbs"),
			Text: "only the kernel can use " + path.Base(hidden[0]) + ": ib_uverbs is not loaded",
		}
	}
	for backend := range driver.Backends() {
		if backend.PCIDriver != "" && d.exists("sys/bus/pci/drivers/"+backend.PCIDriver+"/*:*") && !d.exists("sys/module/"+backend.Module) {
			return Problem{
				Cause: NoModule, Cure: loadModule(backend.Module),
				Text: fmt.Sprintf("%s runs an adapter, but its RDMA driver %s is not loaded", backend.PCIDriver, backend.Module),
			}
		}
	}
	return Problem{
		Cause: NoDevice, Text: "this host has no RDMA device",
		Cure: addSoftRoCE("load your adapter's RDMA driver, or make a Soft-RoCE device on the interface that leads to your peers",
			"rxe0", d.likelyInterface()),
	}
}

// likelyInterface is that of the default route, or else the first that is up.
func (d Doctor) likelyInterface() string {
	for line := range strings.Lines(d.read("proc/net/route")) {
		if route := strings.Fields(line); len(route) > 1 && route[1] == "00000000" {
			return route[0]
		}
	}
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		if candidate.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return candidate.Name
		}
	}
	return "eth0"
}

func (d Doctor) checkCM(kernel uverbs.Kernel) []Problem {
	const class = "sys/class/misc/rdma_cm"
	file, err := kernel.OpenCM()
	switch {
	case err == nil:
		_ = file.Close()
		return nil
	case !d.exists(class):
		return []Problem{{Cause: NoModule, Text: "rdma_ucm is not loaded, so no program can connect", Cure: loadModule("rdma_ucm")}}
	}
	return []Problem{d.whyNotOpened("rdma_cm", class, err)}
}

// whyNotOpened explains an error from a file in /dev/infiniband, which sysfs
// describes in the directory class.
func (d Doctor) whyNotOpened(name, class string, err error) Problem {
	node := "/dev/infiniband/" + name
	switch {
	case errors.Is(err, fs.ErrNotExist):
		number := strings.Replace(d.read(class+"/dev"), ":", " ", 1)
		return Problem{
			Cause: NoNode, Text: node + " is missing, although the kernel has that device",
			Cure: passDevices(fmt.Sprintf("sudo mkdir -p /dev/infiniband && sudo mknod -m 666 %s c %s", node, number)),
		}
	case errors.Is(err, syscall.EACCES):
		text := fmt.Sprintf("user %d may not open %s", os.Getuid(), node)
		if info, err := os.Stat(path.Join(d.Root, node)); err == nil {
			text += fmt.Sprintf(", whose mode is %04o", info.Mode().Perm())
		}
		return Problem{Cause: NoPermission, Text: text, Cure: openToAll(node)}
	case errors.Is(err, syscall.EPERM):
		return Problem{
			Cause: NoPermission, Text: "a device policy, such as a container's or a unit's, forbids " + node,
			Cure: passDevices("cat /proc/self/cgroup"),
		}
	}
	return failure(err)
}

func failure(err error) Problem {
	return Problem{Cause: Failed, Text: err.Error(), Cure: lookInto("see what the kernel has logged", "sudo dmesg | tail -n 20")}
}

func (d Doctor) allowance(limit uint64, devices []Device) Allowance {
	if limit == math.MaxUint64 {
		return Allowance{Unlimited: true}
	}
	each := idleBuffers
	if slices.ContainsFunc(devices, func(device Device) bool { return !device.software }) {
		each = qpstream.Sizes{}.Footprint()
	}
	return Allowance{Bytes: limit, Exempt: d.mayLockAnyMemory(), Connections: limit / uint64(each)}
}

// mayLockAnyMemory looks for CAP_IPC_LOCK, which counts only in the first user namespace.
func (d Doctor) mayLockAnyMemory() bool {
	const ipcLock = 1 << 14
	_, rest, _ := strings.Cut(d.read("proc/self/status"), "CapEff:\t")
	rest, _, _ = strings.Cut(rest, "\n")
	capabilities, _ := strconv.ParseUint(rest, 16, 64)
	const everyone = "0 0 4294967295" // also where there are no namespaces
	users := cmp.Or(strings.Join(strings.Fields(d.read("proc/self/uid_map")), " "), everyone)
	return capabilities&ipcLock != 0 && users == everyone
}

func (a Allowance) problems() []Problem {
	if a.Unlimited || a.Bytes >= enoughMemlock {
		return nil
	}
	text := fmt.Sprintf("the limit on locked memory is %d KiB, which keeps buffers small", a.Bytes>>10)
	if !a.Exempt {
		text += fmt.Sprintf(" and allows about %d connections", a.Connections)
	}
	const fewest = 16 // with less, even a small server falls back
	return []Problem{{Cause: Memlock, Text: text, Warning: a.Exempt || a.Connections >= fewest, Cure: raiseMemlock}}
}
