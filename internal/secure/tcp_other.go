//go:build !linux

package secure

// Without a look at the socket's queues, Close is as that of crypto/tls.

func (tcp) Unread() bool       { return false }
func (tcp) stillSending() bool { return false }
