//go:build linux && (amd64 || arm64)

package uverbs

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

type system struct{}

// Alloc avoids the Go heap, so that the collector is neither paced by pinned
// memory nor late to give it back.
func (system) Alloc(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return memory, os.NewSyscallError("mmap", err)
}

func (system) Free(memory []byte) error {
	return os.NewSyscallError("munmap", unix.Munmap(memory))
}

func (system) MemlockLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a resource that does not exist
	return limit.Cur
}

// openNode opens an RDMA device node. A copy that leaked into a child process
// would keep our connections alive, hence O_CLOEXEC.
func openNode(name string, flags int) (fd int, path string, err error) {
	path = "/dev/infiniband/" + name
	fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return -1, path, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, path, nil
}
