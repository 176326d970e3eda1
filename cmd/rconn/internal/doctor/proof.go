package doctor

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// By default RDMA has TCP's trust: a trunk opens only when a control connection has come in
// through the listener's TCP port. These are the ways in which that keeps a dial off RDMA.

// checkProof finds a server that RDMA alone has reached, but that a list with tcp passes over.
func (v *peerCheck) checkProof(tcpErr error) []Problem {
	allowed, err := transport.RsocketsInEnvironment()
	if !v.unproven || allowed || err != nil || !slices.Contains(v.host.Transports, rconn.TCP) || errors.Is(tcpErr, syscall.ECONNREFUSED) {
		return nil
	}
	return []Problem{{
		Cause: PeerUnproven,
		Text: "the RDMA server cannot show that it holds the TCP port too, and that port does not refuse, so dials go to TCP: " +
			"it is a C program, an older release, or a listener without tcp",
		Cure: setVariable("upgrade the server and let it list tcp; or, if you trust whoever holds its RDMA port, set RCONN_RSOCKETS here",
			transport.RsocketsVariable, "1"),
	}}
}

func (v *peerCheck) tcpElsewhere() Problem {
	return Problem{
		Cause: TCPElsewhere, Text: "the peer's TCP port leads to another listener than its RDMA port does",
		Cure: lookInto("dial the server itself, past any load balancer, NAT or SO_REUSEPORT; "+
			"or give it a port for RDMA alone, with RCONN_TRANSPORTS=rdma; the shell's command looks for a rule or a second listener",
			fmt.Sprintf("sudo nft list ruleset; sudo ss -ltnp sport = :%d", v.Address.Port())).onPeer(),
	}
}

func (v *peerCheck) noTCP(why error) Problem {
	return Problem{
		Cause: NoTCP, Text: fmt.Sprintf("the server answers over RDMA, but takes only those who can reach its TCP port (%v)", why),
		Cure: lookInto(fmt.Sprintf("let %v through to TCP port %d, there and in the firewalls between", v.Route.Source, v.Address.Port()),
			"sudo nft list ruleset").onPeer(),
	}
}
