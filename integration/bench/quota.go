//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const cgroups = "/sys/fs/cgroup"

// The first quota has the kernel patch its own code.
var mountCgroups = sync.OnceValue(func() error {
	return onOneCPU(func() error {
		return errors.Join(
			unix.Mount("cgroup2", cgroups, "cgroup2", 0, ""), os.WriteFile(filepath.Join(cgroups, "cgroup.subtree_control"), []byte("+cpu"), 0),
			newQuota(filepath.Join(cgroups, "first")))
	})
})

// newQuota gives a group a quarter of a core, as `docker run --cpus 0.25` does.
func newQuota(group string) error {
	return errors.Join(os.Mkdir(group, 0o755), os.WriteFile(filepath.Join(group, "cpu.max"), []byte("25000 100000"), 0))
}

// putUnderQuota is for a guest.
func (p *process) putUnderQuota() error {
	pid := strconv.Itoa(p.cmd.Process.Pid)
	group := filepath.Join(cgroups, pid)
	return errors.Join(mountCgroups(), newQuota(group), os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(pid), 0))
}
