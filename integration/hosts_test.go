//go:build linux

package integration

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var (
	peerFlag       = flag.String("peer", "", "for TestTwoHosts: the other host's IP `address`, on the network under test")
	controlFlag    = flag.Int("control", 7480, "for TestTwoHosts: the TCP `port` on which the hosts take each other's requests")
	transportsFlag = flag.String("transports", "rdma,quic,tcp", "for TestTwoHosts: the `list` of transports to test")
	waitFlag       = flag.Duration("wait", 4*time.Minute, "for TestTwoHosts: how long to wait for the other host's run to start")
)

// TestTwoHosts is the conformance suite for users' own hosts. Each host runs it
// against the other, and meanwhile keeps an agent for the other's run.
func TestTwoHosts(t *testing.T) {
	if *peerFlag == "" {
		leaveOut(t, "TestTwoHosts needs a second host; see docs/contributing/two-hosts.md")
	}
	peer, err := netip.ParseAddr(*peerFlag)
	require.NoError(t, err, "-peer takes an IP address")
	var config rconn.Config
	for name := range strings.SplitSeq(*transportsFlag, ",") {
		config.Transports = append(config.Transports, rconn.Transport(name))
	}
	transports, err := config.EffectiveTransports()
	require.NoError(t, err)

	local := sourceFor(t, peer)
	served := serveOnly(t, local, peer)
	other := newAgent(t, awaitHost(t, peer))

	report := fmt.Sprintf("From %v to %v\n  device  %s\n", local, peer, describeRoute(t, peer))
	for _, transport := range transports {
		n, began := other.network(peer.String(), local.String(), transport), time.Now()
		outcome := "FAILED; see above"
		if _, _, stop, err := n.makePipe(); err != nil {
			outcome = fmt.Sprint("NO CONNECTION: ", err)
			t.Fail()
		} else if stop(); t.Run(string(transport), n.conform) {
			outcome = fmt.Sprint("passed in ", time.Since(began).Round(time.Second))
		}
		report += fmt.Sprintf("  %-7s %s\n", transport, outcome)
	}
	require.NoError(t, other.Control.Close())
	err = <-served // the other host's run needs our agent to its end
	_, _ = io.WriteString(os.Stdout, report)
	require.NoError(t, err)
}

func controlAddress(host netip.Addr) string {
	return net.JoinHostPort(host.String(), fmt.Sprint(*controlFlag))
}

// sourceFor asks the routing table, and sends nothing.
func sourceFor(t *testing.T, peer netip.Addr) netip.Addr {
	conn, err := net.Dial("udp", controlAddress(peer))
	require.NoError(t, err)
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// serveOnly gives one agent to the peer, and none to anybody else.
func serveOnly(t *testing.T, local, peer netip.Addr) (served <-chan error) {
	l, err := net.Listen("tcp", controlAddress(local))
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	require.NoError(t, l.(*net.TCPListener).SetDeadline(time.Now().Add(*waitFlag)))
	result := make(chan error, 1)
	go func() {
		for {
			conn, err := l.(*net.TCPListener).AcceptTCP()
			if err != nil {
				result <- fmt.Errorf("%v never came; its -peer must be %v: %w", peer, local, err)
				return
			}
			if conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() == peer {
				_ = l.Close()
				result <- runAgent(conn)
				return
			}
			_ = conn.Close()
		}
	}()
	return result
}

func awaitHost(t *testing.T, peer netip.Addr) net.Conn {
	fmt.Printf("Waiting up to %v for %s\n", *waitFlag, controlAddress(peer))
	for giveUp := time.Now().Add(*waitFlag); ; time.Sleep(time.Second) {
		control, err := net.DialTimeout("tcp", controlAddress(peer), 5*time.Second)
		if err == nil || time.Now().After(giveUp) {
			require.NoError(t, err)
			return control
		}
	}
}

// describeRoute names the device that the kernel chooses for a peer.
func describeRoute(t *testing.T, peer netip.Addr) string {
	manager, err := cm.Open(verbs.Host{})
	if err != nil {
		return fmt.Sprint("none: ", err)
	}
	defer manager.Close()
	route, err := manager.Resolve(bounded(t), netip.AddrPort{}, netip.AddrPortFrom(peer, uint16(*controlFlag)), cm.PathOptions{})
	if err != nil {
		return fmt.Sprint("none: ", err)
	}
	defer route.Close()
	device, err := route.Device()
	if err != nil {
		return fmt.Sprint("none: ", err)
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%s, driver %s, Linux %s", device.Info().Name, device.Info().Driver, strings.TrimSpace(string(release)))
}
