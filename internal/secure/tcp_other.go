//go:build !linux

package secure

// Without a look at the socket's queues, Close is as that of crypto/tls.

func (kernelQueues) Unread() bool                           { return false }
func (kernelQueues) Unacknowledged() (count int, dead bool) { return 0, false }
