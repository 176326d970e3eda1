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

func createSegment() (*os.File, error) {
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
	if err = file.Truncate(segmentSize); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making a shared segment: %w", err), file.Close())
	}
	return file, nil
}

// mapSegment maps a file that no access can fault on. The mapping outlives the file.
func mapSegment(file *os.File) ([]byte, error) {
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
	case stat.Size != segmentSize:
		return nil, fmt.Errorf("%w: the segment has %d bytes, not %d", unix.EPROTO, stat.Size, segmentSize)
	}
	segment, err := unix.Mmap(fd, 0, segmentSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	// One huge page would be most of a connection's memory. A kernel without them refuses.
	_ = unix.Madvise(segment, unix.MADV_NOHUGEPAGE)
	return segment, nil
}

func unmap(segment []byte) error { return os.NewSyscallError("munmap", unix.Munmap(segment)) }

// populate gets pages now, while a shortage is an error and not yet a signal.
func populate(pages []byte) error {
	err := unix.Madvise(pages, unix.MADV_POPULATE_WRITE)
	if errors.Is(err, unix.EINVAL) {
		return nil // Linux before 5.14
	}
	return os.NewSyscallError("madvise", err)
}

// discard frees pages for both ends. If it fails, they go with the segment.
func discard(pages []byte) { _ = unix.Madvise(pages, unix.MADV_REMOVE) }
