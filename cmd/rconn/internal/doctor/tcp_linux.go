package doctor

import (
	"net"

	"golang.org/x/sys/unix"
)

// peerMTU works back from the segment size that the peer has announced. It
// returns 0 unless that is less than our own.
func peerMTU(conn net.Conn) (mtu int) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		// A segment is also kept to half of the peer's window, which shows on loopback.
		const largestJumbo = 9216
		if err == nil && info.Snd_mss < min(info.Advmss, largestJumbo) {
			mtu = int(info.Pmtu) - int(info.Advmss-info.Snd_mss)
		}
	})
	return mtu
}
