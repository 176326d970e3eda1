package rconn

import (
	"cmp"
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
// HTTPS takes its settings from the result's TLSClientConfig, not from d.TLS. With
// d.TLS set, every connection is encrypted already, and the URLs to use are http's.
func (d *Dialer) HTTPTransport() *http.Transport {
	dialer := *d
	dialer.Timeout = cmp.Or(d.Timeout, 30*time.Second)
	// Not a clone of http.DefaultTransport, which a program may have replaced.
	return &http.Transport{
		DialContext:           dialer.DialContext,
		Proxy:                 http.ProxyFromEnvironment,
		ForceAttemptHTTP2:     true,
		MaxIdleConns:          100,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
}
