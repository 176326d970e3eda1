// Package doctor finds out why a host, or the way to a peer, has no RDMA, and
// what would cure that. It changes no setting and loads no module.
package doctor

import (
	"io/fs"
	"os"
	"path"
	"strings"
)

// A Doctor examines the machine that its context names, as in rdma.HostOf.
type Doctor struct {
	// Root is where /sys, /proc and /dev are found.
	Root string
}

// A Problem is something that keeps connections off RDMA, or slows them.
type Problem struct {
	Cause Cause  `json:"cause"`
	Text  string `json:"text"`
	// Warning says that RDMA works all the same, as through another device.
	Warning bool `json:"warning"`
	Cure    Cure `json:"cure"`
}

// A Cause is the lasting name of a kind of Problem.
type Cause string

// The causes on this host.
const (
	Unsupported    Cause = "unsupported"
	NoDevice       Cause = "no-device"
	NoModule       Cause = "no-module"
	NoNode         Cause = "no-node"
	NoPermission   Cause = "no-permission"
	NoBackend      Cause = "no-backend"
	NoLibibverbs   Cause = "no-libibverbs"
	NoProvider     Cause = "no-provider"
	ProviderFailed Cause = "provider-failed"
	SelfTest       Cause = "self-test"
	LinkDown       Cause = "link-down"
	DeviceStuck    Cause = "device-stuck"
	Memlock        Cause = "memlock"
	Settings       Cause = "settings"
	Failed         Cause = "failed"
)

// The causes on the way to a peer, and at it.
const (
	Loopback        Cause = "loopback"
	NoRoute         Cause = "no-route"
	PeerUnreachable Cause = "peer-unreachable"
	PeerNoRDMA      Cause = "peer-no-rdma"
	PeerNoListener  Cause = "peer-no-listener"
	PeerRefused     Cause = "peer-refused"
	PeerMemlock     Cause = "peer-memlock"
	PeerUnproven    Cause = "peer-unproven"
	TCPElsewhere    Cause = "tcp-elsewhere"
	NoTCP           Cause = "no-tcp"
	MTU             Cause = "mtu"
	PathFailed      Cause = "path-failed"
)

// read returns a small file's text, or "" if there is none.
func (d Doctor) read(name string) string {
	text, _ := os.ReadFile(path.Join(d.Root, name))
	return strings.TrimSpace(string(text))
}

// glob returns the names that match, as seen from Root.
func (d Doctor) glob(pattern string) []string {
	names, _ := fs.Glob(os.DirFS(d.Root), pattern) // only a bad pattern fails
	return names
}

func (d Doctor) exists(pattern string) bool { return len(d.glob(pattern)) > 0 }
