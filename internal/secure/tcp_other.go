//go:build !linux

package secure

// Without a look at the socket's queues, Close and Drain leave the bytes to the kernel.

func (kernelQueues) Unacknowledged() (count int, dead bool) { return 0, false }
