package secure

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"slices"
)

// protocol is the ALPN name by which two ends of this library know each other.
//
// In TLS 1.3 a client finishes before the server has judged its certificate. So such a
// server then sends one zero byte, and the dial waits for it.
const protocol = "rdmaconn"

// A Handshake takes a carrier over, and closes it if it fails.
type Handshake func(context.Context, Carrier) (*Stream, error)

// Client returns the dialler's handshake with a host. Any TLS server will do.
func Client(supplied *tls.Config, host string) Handshake {
	// A server that has a list of protocols hangs up unless it knows one of ours.
	config := ClientConfig(supplied, host, protocol, "http/1.1")
	return func(ctx context.Context, carrier Carrier) (*Stream, error) {
		w := newWire(carrier)
		return shakeHands(ctx, w, tls.Client(w, config), func(conn *tls.Conn) error {
			_, err := io.ReadFull(conn, make([]byte, 1))
			return err
		})
	}
}

// Server returns the listener's handshake. It agrees no protocol with other clients,
// since the program above could not learn which.
func Server(supplied *tls.Config) Handshake {
	forOurs, forOthers := ServerConfig(supplied, protocol), ServerConfig(supplied)
	config := adapt(supplied, nil) // which has the keys for an encrypted hello
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, protocol) {
			return forOurs(hello)
		}
		return forOthers(hello)
	}
	return func(ctx context.Context, carrier Carrier) (*Stream, error) {
		w := newWire(carrier)
		return shakeHands(ctx, w, tls.Server(w, config), func(conn *tls.Conn) error {
			_, err := conn.Write([]byte{0})
			return err
		})
	}
}

func shakeHands(ctx context.Context, w *wire, conn *tls.Conn, confirm func(*tls.Conn) error) (*Stream, error) {
	stop := context.AfterFunc(ctx, w.reset)
	err := conn.HandshakeContext(ctx)
	ours := err == nil && conn.ConnectionState().NegotiatedProtocol == protocol
	if ours {
		err = confirm(conn)
	}
	if !stop() || err != nil {
		go w.hangUp() // in good order, so that the peer gets the alert
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", ErrUntrusted, err))
	}
	return newStream(w, conn, ours), nil
}
