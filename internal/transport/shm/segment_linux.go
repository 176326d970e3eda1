package shm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// seals fix a segment's size for good. An access beyond a file's end is SIGBUS.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

const segmentName = "rdmaconn-shm"

func createSegment(size int) (*os.File, error) {
	// Some hosts forbid a memfd that could be executed, and Linux before 6.3 does
	// not know the flag.
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(segmentName, flags|unix.MFD_NOEXEC_SEAL)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate(segmentName, flags)
	}
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), segmentName)
	if err = file.Truncate(int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making a shared segment: %w", err), file.Close())
	}
	return file, nil
}

// mapFile maps a file that no access can fault on. The mapping outlives the file.
func mapFile(file *os.File, size int) ([]byte, error) {
	// The seals come first, because until then the size can change.
	fd := int(file.Fd())
	if has, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || has&seals != seals {
		return nil, fmt.Errorf("%w: the segment is not a sealed memfd", unix.EPROTO)
	}
	var stat unix.Stat_t
	var system unix.Statfs_t
	switch err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &system)); {
	case err != nil:
		return nil, os.NewSyscallError("fstat", err)
	case system.Type != unix.TMPFS_MAGIC: // huge pages can run out
		return nil, fmt.Errorf("%w: the segment is not ordinary memory", unix.EPROTO)
	case stat.Size != int64(size):
		return nil, fmt.Errorf("%w: the segment has %d bytes, not %d", unix.EPROTO, stat.Size, size)
	}
	segment, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	// The pages come now, while a shortage is an error and not yet a signal. Linux before
	// 5.14 does not know how.
	if err := unix.Madvise(segment, unix.MADV_POPULATE_WRITE); err != nil && !errors.Is(err, unix.EINVAL) {
		return nil, errors.Join(os.NewSyscallError("madvise", err), unmap(segment))
	}
	return segment, nil
}

func unmap(segment []byte) error { return os.NewSyscallError("munmap", unix.Munmap(segment)) }

func addressSpaceLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_AS, &limit) // it fails only for a bad argument
	return limit.Cur
}
