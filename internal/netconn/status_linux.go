package netconn

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// askKernel gives the figures of `ss -ti`.
func askKernel(fd uintptr) (traffic Traffic) {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return traffic
	}
	switch info.State {
	case unix.BPF_TCP_ESTABLISHED:
	case unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_FIN_WAIT2:
		traffic.WriteEnded = true
	case unix.BPF_TCP_CLOSE_WAIT:
		traffic.ReadEnded = true
	default:
		traffic.Status = socket.Status{ReadEnded: true, WriteEnded: true}
	}
	unread, _ := unix.IoctlGetUint32(int(fd), unix.SIOCINQ) // it fails only for a listener
	traffic.Unread = int(unread)
	traffic.BytesSent, traffic.BytesReceived = info.Bytes_sent-info.Bytes_retrans, info.Bytes_received
	traffic.CreditStall = time.Duration(info.Rwnd_limited) * time.Microsecond
	return traffic
}
