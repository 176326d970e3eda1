//go:build !linux

package secure

// Without a look at the socket's queues, Close is as that of crypto/tls.

func (tcp) Unread() bool                           { return false }
func (tcp) Confirmed() uint64                      { return 0 }
func (tcp) unacknowledged() (count int, dead bool) { return 0, false }
