// Package secure applies a user's TLS configuration, in the same way on every
// transport: TLS 1.3, no resumption, and a dial that fails if either end objects.
//
// QUIC has TLS inside it, and takes only the configurations from here. On the other
// transports a Stream adds TLS, and keeps the promises that crypto/tls alone would
// break: a Write that has timed out can be followed by another, Close is prompt, and
// a stream from this library that is cut short never ends in EOF.
package secure

import (
	"crypto/tls"
	"errors"
)

// ErrUntrusted marks a dial that either end's TLS configuration has stopped. No
// other transport may be tried in its place.
var ErrUntrusted = errors.New("the TLS handshake failed")

// adapt weakens nothing. With no resumption there is no early data to replay.
func adapt(config *tls.Config, protocols []string) *tls.Config {
	config = config.Clone()
	config.NextProtos, config.SessionTicketsDisabled = protocols, true
	config.MinVersion = tls.VersionTLS13
	return config
}

// Check refuses a configuration that no handshake could satisfy. It takes nil.
func Check(supplied *tls.Config) error {
	if supplied != nil && supplied.MaxVersion != 0 && supplied.MaxVersion < tls.VersionTLS13 {
		return errors.New("TLS: every transport needs TLS 1.3; leave MaxVersion unset")
	}
	return nil
}

// CheckServer is Check for a listener.
func CheckServer(supplied *tls.Config) error {
	if err := Check(supplied); err != nil || supplied == nil {
		return err
	}
	if len(supplied.Certificates) == 0 && supplied.GetCertificate == nil && supplied.GetConfigForClient == nil {
		return errors.New("TLS: a listener needs Certificates, GetCertificate or GetConfigForClient; or leave TLS nil")
	}
	return nil
}

// ClientConfig returns the configuration for dialling a host.
func ClientConfig(supplied *tls.Config, host string, protocols ...string) *tls.Config {
	config := adapt(supplied, protocols)
	if config.ServerName == "" {
		config.ServerName = host
	}
	return config
}

// A Chooser is tls.Config's GetConfigForClient.
type Chooser func(*tls.ClientHelloInfo) (*tls.Config, error)

// ServerConfig returns what chooses the configuration for each client.
func ServerConfig(supplied *tls.Config, protocols ...string) Chooser {
	usual := adapt(supplied, protocols)
	return func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if usual.GetConfigForClient == nil {
			return usual, nil
		}
		special, err := usual.GetConfigForClient(hello)
		if special == nil || err != nil {
			return usual, err
		}
		return adapt(special, protocols), nil
	}
}
