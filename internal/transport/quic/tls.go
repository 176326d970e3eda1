package quic

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// With no configuration supplied, QUIC has plain TCP's trust.

func clientTLS(supplied *tls.Config, host string) *tls.Config {
	if supplied == nil {
		supplied, host = &tls.Config{InsecureSkipVerify: true}, ""
	}
	return secure.ClientConfig(supplied, host, alpn)
}

func serverTLS(supplied *tls.Config) (secure.Chooser, error) {
	if supplied == nil {
		certificate, err := ephemeralCertificate()
		if err != nil {
			return nil, err
		}
		supplied = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	return secure.ServerConfig(supplied, alpn), nil
}

// ephemeralCertificate vouches for nothing. Its key never leaves memory.
var ephemeralCertificate = sync.OnceValues(func() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(100, 0, 0)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}, err
})
