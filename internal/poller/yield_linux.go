package poller

import "golang.org/x/sys/unix"

// yieldCPU lets the kernel run another thread. It is raw because the thread
// stays runnable, and the scheduler need not hear of it.
func yieldCPU() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
