//go:build unix

package main

import (
	"syscall"
	"time"
)

// cpuTime is what all threads of this process have used, in user space and in the kernel.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // only wrong arguments fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
