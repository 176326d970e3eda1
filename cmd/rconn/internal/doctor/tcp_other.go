//go:build !linux

package doctor

import "net"

func peerMTU(net.Conn) int { return 0 }
