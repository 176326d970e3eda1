package quic

import (
	"time"

	"github.com/quic-go/quic-go"
)

const (
	// window is how many bytes of a connection can be written and not yet read, in each
	// direction. It is fixed, since a trunk's windows grow only on a short path.
	window = 512 << 10
	// sendBuffer holds the trunk's bytes until QUIC takes them. A small write waits behind it.
	sendBuffer = 128 << 10
	// ackDelay is how long an acknowledgement that nobody has asked for waits for data.
	ackDelay = 25 * time.Millisecond

	// certifiedLifetime is how long a trunk takes new streams on the strength of one check of
	// a certificate. certifiedIdleLimit is short because some programs make a tls.Config, and
	// so a trunk, for each dial.
	certifiedLifetime, certifiedIdleLimit = time.Minute, 2 * time.Second

	// maxTrunks is above a listener's usual limit, since a client that has exited keeps its
	// trunk until keep-alive notices.
	maxTrunks = 1 << 16

	// maxHandshakes is how many run at once.
	maxHandshakes = 512
	// maxHandshakesOfHost keeps one host from taking them all.
	maxHandshakesOfHost = 256
	// A handshake keeps its place so long for TLS, and then for the preamble, which leaves
	// with TLS's last message.
	tlsGrace, helloGrace = 2 * time.Second, 100 * time.Millisecond
	// trustedHandshakes is how many run before a dialler must prove its address.
	trustedHandshakes = 128
	// handshakeLimit bounds silence during TLS's handshake, and then the whole of ours.
	handshakeLimit = 10 * time.Second

	// dialLimit bounds the dial of one address.
	dialLimit = 30 * time.Second

	// answerWait is how long a dial waits on a trunk that is silent, before it makes another.
	answerWait = time.Second

	// bounceWait lets packets that came before an ICMP error be read. The kernel
	// reports the error first.
	bounceWait = 250 * time.Millisecond
)

// quicConfig lets the peer open so many streams, and no more.
func quicConfig(streams int64) *quic.Config {
	// The trunk always reads, so these bound only what one round trip carries.
	const quicWindow, maxQUICWindow = 2 * window, 16 * window
	return &quic.Config{
		HandshakeIdleTimeout: handshakeLimit,
		// The carrier keeps watch itself. QUIC's idle limit would be the lower of
		// the two ends', and is satisfied by a path that loses all large packets.
		MaxIdleTimeout: 50 * 365 * 24 * time.Hour,

		InitialStreamReceiveWindow:     quicWindow,
		MaxStreamReceiveWindow:         maxQUICWindow,
		InitialConnectionReceiveWindow: quicWindow,
		MaxConnectionReceiveWindow:     maxQUICWindow,
		MaxIncomingStreams:             streams,
		MaxIncomingUniStreams:          -1,

		// quic-go never makes packets smaller again, so a new route could stall them.
		InitialPacketSize:       1200,
		DisablePathMTUDiscovery: true,
	}
}
