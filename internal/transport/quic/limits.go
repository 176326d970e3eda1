package quic

import (
	"time"

	"github.com/quic-go/quic-go"
)

const (
	// window is how many bytes can be written and not yet read, in each direction.
	window = 512 << 10

	// backlog is how many connections can wait to be taken.
	backlog = 512
	// maxHandshakes is how many more can be on their way there.
	maxHandshakes = 512
	// maxHandshakesOfHost keeps one host that stalls from taking them all, or the backlog.
	maxHandshakesOfHost = 256
	// trustedHandshakes is how many run before a dialler must prove its address.
	trustedHandshakes = 128
	// handshakeLimit bounds silence during TLS's handshake, and then the whole of ours.
	handshakeLimit = 10 * time.Second

	// dialLimit bounds the dial of one address.
	dialLimit = 30 * time.Second

	// bounceWait lets packets that came before an ICMP error be read. The kernel
	// reports the error first.
	bounceWait = 250 * time.Millisecond
)

// quicConfig lets the peer open so many streams, and no more.
func quicConfig(streams int64) *quic.Config {
	// Above our own window, so that frames are not held up by QUIC's.
	const quicWindow = 2 * window
	return &quic.Config{
		HandshakeIdleTimeout: handshakeLimit,
		// The stream keeps watch itself. QUIC's idle limit would be the lower of
		// the two ends', and is satisfied by a path that loses all large packets.
		MaxIdleTimeout: 50 * 365 * 24 * time.Hour,

		InitialStreamReceiveWindow:     quicWindow,
		MaxStreamReceiveWindow:         quicWindow,
		InitialConnectionReceiveWindow: quicWindow,
		MaxConnectionReceiveWindow:     quicWindow,
		MaxIncomingStreams:             streams,
		MaxIncomingUniStreams:          -1,

		// quic-go never makes packets smaller again, so a new route could stall them.
		InitialPacketSize:       1200,
		DisablePathMTUDiscovery: true,
	}
}
