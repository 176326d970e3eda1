// Package inventory describes a Linux host's hardware and limits, for those who judge its figures.
// It reads no address and no serial number.
package inventory

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
)

// A Host is seen through its /proc, /sys and /etc.
type Host struct{ Root fs.FS }

// Machine has a line each for the system, the processor and the limits.
func (h Host) Machine() []string {
	const cpuinfo = "proc/cpuinfo"
	model := cmp.Or(h.field(cpuinfo, "model name"), list(
		fact{"implementer %s", h.field(cpuinfo, "CPU implementer")}, fact{"part %s", h.field(cpuinfo, "CPU part")})) // on arm64
	if slices.Contains(strings.Fields(h.field(cpuinfo, "flags")), "hypervisor") {
		model += ", virtual"
	}
	_, cgroup, _ := strings.Cut(h.read("proc/self/cgroup"), "0::")
	return []string{
		"system   " + list(fact{"Linux %s", h.read("proc/sys/kernel/osrelease")}, fact{"%s", h.field("etc/os-release", "PRETTY_NAME")},
			fact{"memory %s", h.field("proc/meminfo", "MemTotal")}),
		"CPU      " + list(fact{"%s", model}, fact{"%s", fmt.Sprintf("%d usable, GOMAXPROCS %d", runtime.NumCPU(), runtime.GOMAXPROCS(0))},
			fact{"governor %s", h.read("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")},
			fact{"NUMA nodes %s", h.read("sys/devices/system/node/online")}),
		"limits   " + list(fact{"memlock %s", h.softLimit("Max locked memory")}, fact{"open files %s", h.softLimit("Max open files")},
			fact{"cpu.max %s", h.read(path.Join("sys/fs/cgroup", cgroup, "cpu.max"))},
			fact{"rmem_max %s", h.read("proc/sys/net/core/rmem_max")}, fact{"wmem_max %s", h.read("proc/sys/net/core/wmem_max")}),
	}
}

// An Adapter is an RDMA device.
type Adapter struct {
	// Name may have been made from the adapter's GUID.
	Name  string
	Lines []string
}

// Adapters describes each, as far as its driver tells.
func (h Host) Adapters() (adapters []Adapter) {
	for _, dir := range h.glob("sys/class/infiniband/*") {
		uevent := dir + "/device/uevent"
		driver := h.field(uevent, "DRIVER")
		lines := []string{
			list(fact{"model %s", h.read(dir + "/hca_type")}, fact{"board %s", h.read(dir + "/board_id")},
				fact{"PCI %s", h.field(uevent, "PCI_ID")}, fact{"subsystem %s", h.field(uevent, "PCI_SUBSYS_ID")}),
			list(fact{"firmware %s", h.read(dir + "/fw_ver")}, fact{"driver %s", driver},
				fact{"version %s", h.read("sys/module/" + driver + "/version")}),
			list(fact{"bus %s", h.read(dir + "/device/current_link_speed")}, fact{"x%s", h.read(dir + "/device/current_link_width")},
				fact{"NUMA node %s", h.read(dir + "/device/numa_node")}),
		}
		for _, port := range h.glob(dir + "/ports/*") {
			_, state, _ := strings.Cut(h.read(port+"/state"), ": ")
			lines = append(lines, list(fact{"port %s", path.Base(port)}, fact{"%s", state},
				fact{"%s", h.read(port + "/link_layer")}, fact{"%s", h.read(port + "/rate")}))
		}
		adapters = append(adapters, Adapter{path.Base(dir), slices.DeleteFunc(lines, func(line string) bool { return line == "" })})
	}
	return adapters
}

type fact struct{ format, value string }

// list leaves out the facts that are not known.
func list(facts ...fact) string {
	var known []string
	for _, f := range facts {
		if f.value != "" {
			known = append(known, fmt.Sprintf(f.format, f.value))
		}
	}
	return strings.Join(known, ", ")
}

// read returns "" if there is no such file.
func (h Host) read(name string) string {
	text, _ := fs.ReadFile(h.Root, name)
	return strings.TrimSpace(string(text))
}

// field returns what follows a key at the start of a line.
func (h Host) field(name, key string) string {
	for line := range strings.Lines(h.read(name)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(value, ":=\" \t\n")
		}
	}
	return ""
}

func (h Host) softLimit(name string) string {
	soft, _, _ := strings.Cut(h.field("proc/self/limits", name), " ")
	return soft
}

func (h Host) glob(pattern string) []string {
	names, _ := fs.Glob(h.Root, pattern) // only a bad pattern fails
	return names
}
