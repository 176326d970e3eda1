package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const futexWait, futexWake = 0, 1

// sleepOn blocks the thread while a shared word has a value. It reports false if the limit passes.
// The word is only an address to the kernel, so its segment may be unmapped meanwhile.
func sleepOn(word *atomic.Uint32, value uint32, limit time.Duration) (woken bool) {
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(&timeout)), 0, 0)
	return errno == 0 || errno == unix.EAGAIN || errno == unix.EINTR
}

func wakeSleeper(word *atomic.Uint32) {
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1) // a valid address cannot fail
}
