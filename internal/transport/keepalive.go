package transport

import (
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A KeepAlive is what Config.KeepAlive and Config.KeepAliveConfig come to. The zero value is
// package net's default.
type KeepAlive struct {
	Off bool
	// These are as in net.KeepAliveConfig: its default if zero, and the system's if negative.
	Idle, Interval time.Duration
	Count          int
}

// keepAliveOf has package net's order of precedence.
func keepAliveOf(idle time.Duration, config net.KeepAliveConfig) KeepAlive {
	switch {
	case config.Enable:
		return KeepAlive{Idle: config.Idle, Interval: config.Interval, Count: config.Count}
	case idle < 0:
		return KeepAlive{Off: true}
	}
	return KeepAlive{Idle: idle}
}

// forNet gives the two fields of a net.Dialer or a net.ListenConfig.
func (k KeepAlive) forNet() (time.Duration, net.KeepAliveConfig) {
	return -1, net.KeepAliveConfig{Enable: !k.Off, Idle: k.Idle, Interval: k.Interval, Count: k.Count}
}

// SetOn gives them to a connection. Like package net, it goes on if that fails.
func (k KeepAlive) SetOn(conn *net.TCPConn) {
	_, config := k.forNet()
	_ = conn.SetKeepAliveConfig(config)
}

// Period is the time between probes of a queue pair, or of QUIC: the default if zero, and none
// if negative.
func (k KeepAlive) Period() time.Duration {
	switch {
	case k.Off:
		return -1
	case k.Idle < 0:
		return k.OnSocket().Idle
	}
	return k.Idle
}

// OnSocket returns the figures that a TCP socket then has on Linux, all positive.
func (k KeepAlive) OnSocket() KeepAlive {
	const maxCount = 127
	seconds := func(d time.Duration, sysctl string, linux int) time.Duration {
		switch {
		case d < 0:
			return time.Duration(tcpSysctl(sysctl, linux)) * time.Second
		case d == 0:
			return socket.DefaultKeepAlive
		}
		return socket.WholeSeconds(d)
	}
	k.Idle, k.Interval = seconds(k.Idle, "keepalive_time", 7200), seconds(k.Interval, "keepalive_intvl", 75)
	if k.Count = min(k.Count, maxCount); k.Count == 0 {
		k.Count = socket.DefaultProbes
	} else if k.Count < 0 {
		k.Count = tcpSysctl("keepalive_probes", 9)
	}
	return k
}

// InForce is OnSocket in package net's form.
func (k KeepAlive) InForce() net.KeepAliveConfig {
	_, config := k.OnSocket().forNet()
	return config
}

// SilenceLimit is how long an idle connection of package net waits for a peer that has
// vanished, or 0 for ever.
func (k KeepAlive) SilenceLimit() time.Duration {
	if k = k.OnSocket(); k.Off {
		return 0
	}
	return k.Idle + time.Duration(k.Count)*k.Interval
}

func tcpSysctl(name string, usual int) int {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_" + name) // other systems have none
	if value, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && value > 0 {
		return value
	}
	return usual
}
