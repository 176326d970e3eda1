package main

import (
	"fmt"
	"sync"
	"time"
)

type forwardBegan struct {
	Event  string `json:"event"`
	ID     int    `json:"id"`
	Client peer   `json:"client"`
	Target peer   `json:"target"`
}

func (f forwardBegan) lines() []string {
	return []string{f.Target.Fallback.after(fmt.Sprintf("#%d %v -> %v", f.ID, f.Client, f.Target))}
}

type forwardEnded struct {
	Event  string `json:"event"`
	ID     int    `json:"id"`
	Client peer   `json:"client"`
	// Sent went to the target, and Received came from it.
	Sent     int64         `json:"sent"`
	Received int64         `json:"received"`
	Duration time.Duration `json:"duration_ns"`
	Error    string        `json:"error,omitempty"`
}

func (f forwardEnded) lines() []string {
	line := fmt.Sprintf("#%d %s sent %d bytes and received %d in %v",
		f.ID, f.Client.Address, f.Sent, f.Received, f.Duration.Round(time.Millisecond))
	if f.Error != "" {
		line += "; reset: " + f.Error
	}
	return []string{line}
}

type acceptFailed struct {
	Event string `json:"event"`
	Error string `json:"error"`
}

func (a acceptFailed) lines() []string { return []string{a.Error} }

type proxyTotals struct {
	mu          sync.Mutex
	Event       string `json:"event"`
	Connections int    `json:"connections"`
	Reset       int    `json:"reset"`
	Sent        int64  `json:"sent"`
	Received    int64  `json:"received"`
}

func (t *proxyTotals) add(outcome forwardEnded) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Connections++
	t.Sent += outcome.Sent
	t.Received += outcome.Received
	if outcome.Error != "" {
		t.Reset++
	}
}

func (t *proxyTotals) lines() []string {
	return []string{fmt.Sprintf("connections: %d, of which %d reset; clients sent %d bytes and received %d",
		t.Connections, t.Reset, t.Sent, t.Received)}
}
