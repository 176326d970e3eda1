package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var rounds = []struct {
	name           string
	size, requests int
}{
	{"64 B", 64, 200},
	{"64 KiB", 64 << 10, 20},
	{"4 MiB", 4 << 20, 2},
}

func runClient(ctx context.Context, out io.Writer, address string) error {
	transport := &http.Transport{DialContext: rconn.DialContext} // the client's one line
	return runRounds(ctx, out, transport, address, "")
}

// runRounds puts the note after the name of the transport that it got.
func runRounds(ctx context.Context, out io.Writer, transport *http.Transport, address, note string) error {
	client := &http.Client{Transport: transport, Timeout: time.Minute}
	defer client.CloseIdleConnections()
	url := "http://" + address

	// The first request makes the connection that the timed ones reuse.
	var conn net.Conn
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }}
	if err := exchange(httptrace.WithClientTrace(ctx, trace), client, url, []byte("hello")); err != nil {
		return err
	}
	fmt.Fprintf(out, "transport: %s%s\n", rconn.TransportOf(conn), note)
	if reason := fallback.ReasonOf(conn); reason != nil {
		explain(out, reason)
	}

	for _, round := range rounds {
		body := make([]byte, round.size)
		rand.Read(body)
		start := time.Now()
		for range round.requests {
			if err := exchange(ctx, client, url, body); err != nil {
				return err
			}
		}
		each := time.Since(start) / time.Duration(round.requests)
		fmt.Fprintf(out, "%3d echoes of %-6s %10v each, all bytes correct\n", round.requests, round.name, each.Round(time.Microsecond))
	}
	return nil
}

func explain(out io.Writer, reason *fallback.Reason) {
	fmt.Fprintf(out, "not RDMA:  %v\nto get it: %s\n", reason, reason.Cause.Advice())
}

// exchange posts body, and checks that the same bytes come back.
func exchange(ctx context.Context, client *http.Client, url string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	echoed, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if !bytes.Equal(echoed, body) {
		return fmt.Errorf("%s: sent %d bytes, and got %d other bytes back with status %q", url, len(body), len(echoed), response.Status)
	}
	return nil
}
