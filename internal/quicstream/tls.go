package quicstream

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync"
	"time"
)

// adapt gives a configuration what the protocol needs, and weakens nothing.
// With no resumption there is no early data to replay.
func adapt(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.NextProtos, config.SessionTicketsDisabled = []string{alpn}, true
	config.MinVersion = tls.VersionTLS13
	return config
}

func checkTLSVersion(supplied *tls.Config) error {
	if supplied != nil && supplied.MaxVersion != 0 && supplied.MaxVersion < tls.VersionTLS13 {
		return errors.New("TLS: QUIC needs TLS 1.3; leave MaxVersion unset")
	}
	return nil
}

func clientTLS(supplied *tls.Config, host string) *tls.Config {
	if supplied == nil {
		return adapt(&tls.Config{InsecureSkipVerify: true}) // plain TCP's trust
	}
	config := adapt(supplied)
	if config.ServerName == "" {
		config.ServerName = host
	}
	return config
}

// serverTLS returns what chooses the configuration for each client.
func serverTLS(supplied *tls.Config) (func(*tls.ClientHelloInfo) (*tls.Config, error), error) {
	if err := checkTLSVersion(supplied); err != nil {
		return nil, err
	}
	if supplied == nil {
		certificate, err := madeUpCertificate()
		if err != nil {
			return nil, err
		}
		supplied = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	if len(supplied.Certificates) == 0 && supplied.GetCertificate == nil && supplied.GetConfigForClient == nil {
		return nil, errors.New("TLS: a QUIC listener needs Certificates, GetCertificate or GetConfigForClient; or leave TLS nil")
	}
	usual := adapt(supplied)
	return func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if usual.GetConfigForClient == nil {
			return usual, nil
		}
		special, err := usual.GetConfigForClient(hello)
		if special == nil || err != nil {
			return usual, err
		}
		return adapt(special), nil
	}, nil
}

// madeUpCertificate vouches for nothing. Its key never leaves memory.
var madeUpCertificate = sync.OnceValues(func() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}, err
})
