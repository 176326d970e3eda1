package rconn

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"time"
)

// HTTPTransport returns a new transport with the settings of
// http.DefaultTransport that dials as DialContext does.
func HTTPTransport() *http.Transport { return new(Dialer).HTTPTransport() }

// HTTPTransport returns a new transport with the settings of
// http.DefaultTransport that dials with a copy of d. A zero Timeout becomes
// 30 s, because package http lets a dial outlive its request.
//
// HTTPS takes its settings from the result's TLSClientConfig. If d.TLS is set, that
// starts as a copy of it, and HTTPS is encrypted once: as HTTP is, by the dialler.
func (d *Dialer) HTTPTransport() *http.Transport {
	dialer := *d
	dialer.Timeout = cmp.Or(d.Timeout, 30*time.Second)
	// Not a clone of http.DefaultTransport, which a program may have replaced.
	transport := &http.Transport{
		DialContext:           dialer.DialContext,
		Proxy:                 http.ProxyFromEnvironment,
		ForceAttemptHTTP2:     true,
		MaxIdleConns:          100,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
	if d.TLS != nil {
		transport.TLSClientConfig = d.TLS.Clone()
		transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			https := dialer
			https.TLS = cmp.Or(transport.TLSClientConfig, dialer.TLS)
			return https.DialContext(ctx, network, address)
		}
	}
	return transport
}
