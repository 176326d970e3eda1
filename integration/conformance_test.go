package integration

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// fullRun asks for the long runs.
var fullRun = os.Getenv("RCONN_FULL") == "1"

func TestConformance(t *testing.T) {
	t.Run("package net", packageNet.alsoAt(loopbackIPv6()).conform)
	t.Run("TCP fallback", tcpFallback.alsoAt(loopbackIPv6()).conform)
	t.Run("QUIC", quicOn("127.0.0.1").alsoAt(loopbackIPv6()).conform)
	t.Run("dedicated QUIC", dedicatedQUIC().alsoAt(loopbackIPv6()).conform)
	if runtime.GOOS == "linux" {
		t.Run("shm", sharedMemory.alsoAt(loopbackIPv6()).conform)
		t.Run("dedicated shm", dedicatedOn("127.0.0.1", rconn.SHM).alsoAt(loopbackIPv6()).conform)
	}
}

func TestKernelConformance(t *testing.T) {
	needKernel(t)
	t.Run("default", defaultRoCE.alsoAt(testbed.IPv6).conform)
	t.Run("dedicated", dedicatedRoCE.alsoAt(testbed.IPv6).conform)
	t.Run("bare", bareRoCE.alsoAt(testbed.IPv6).conform)
	t.Run("rdma alone on IPv6", softRoCEIPv6.alsoAt(testbed.IPv4).conform)
}

// A conformanceCase reaches the listening end only through the network,
// net.Listener and net.Conn, so that end can be on another host.
type conformanceCase struct {
	name   string
	test   func(network, *testing.T)
	traits caseTraits
}

type caseTraits uint8

const (
	ordinary caseTraits = 0
	// alone is for a case that needs a port to stay free, or cuts the link.
	alone caseTraits = 1 << iota
	// long cases run once, and only in a full run.
	long
	needsNames
	needsChild
	needsCut
	// needsReset leaves out bare rsockets, whose protocol has no such message.
	needsReset
	// needsDescriptor leaves out emulated TCP, and Windows.
	needsDescriptor
)

// conformanceCases starts with the 34 things that programs assume of TCP, by number.
var conformanceCases = []conformanceCase{
	{"01 a past deadline wakes Read and loses nothing", network.timeoutLosesNothing, ordinary},
	{"01 HTTP hijacking", network.httpHijack, ordinary},
	{"02 a timeout is a temporary net.Error", network.timeoutIsTemporary, ordinary},
	{"03 an expired deadline comes first", network.expiredDeadlineComesFirst, ordinary},
	{"04 a timed-out Write counts exactly", network.timedOutWriteCountsExactly, ordinary},
	{"05 buffers are the caller's again", network.buffersAreTheCallersAgain, ordinary},
	{"06 Writes do not interleave", network.writesDoNotInterleave, ordinary},
	{"06 a blocked Write lets Read go on", network.blockedWriteLetsReadGoOn, ordinary},
	{"07 Read returns what has arrived", network.readReturnsWhatHasArrived, ordinary},
	{"07 empty calls", network.emptyCalls, ordinary},
	{"08 both ends write first", network.bothEndsWriteFirst, ordinary},
	{"09 the end is a bare EOF that repeats", network.endIsABareEOF, ordinary},
	{"10 errors name the operation and both ends", network.errorsAreOpErrors, ordinary},
	{"11 Close wakes Read and Write", network.closeWakes, ordinary},
	{"11 Close wakes Accept", network.closeWakesAccept, ordinary},
	{"11 Close breaks a TLS handshake", network.tlsCloseBreaksAHandshake, ordinary},
	{"12 Close does not wait for a reader", network.closeDoesNotWaitForAReader, ordinary},
	{"12 Close does not wait for a stopped peer", network.closeAFewToAStoppedPeer, needsChild},
	{"12 nor do 1000 of them", network.closeAThousandToAStoppedPeer, needsChild | long | alone},
	{"13 Close delivers", network.closeDelivers, ordinary},
	{"14 Drain waits for the peer", network.drainWaitsForThePeer, ordinary},
	{"14 data outlives its sender", network.dataOutlivesItsSender, needsChild},
	{"15 CloseWrite", network.halfClose, ordinary},
	{"15 CloseRead", network.closeRead, ordinary},
	{"15 an HTTP answer to an unread body", network.httpAnswerToUnreadBody, ordinary},
	{"16 writing to a closed peer", network.writingToAClosedPeer, ordinary},
	{"16 last words outlast a failed Write", network.lastWordsOutlastAFailedWrite, ordinary},
	{"17 unread data resets", network.unreadDataResets, needsReset},
	{"18 the peer's Close wakes", network.peersCloseWakes, ordinary},
	{"18 the peer's death wakes", network.peersDeathWakes, needsChild},
	{"18 an HTTP client that leaves cancels its request", network.httpClientLeaves, ordinary},
	{"18 a closed connection leaves HTTP's pool", network.httpPoolNoticesClose, ordinary},
	{"19 an idle connection lasts", network.idleConnectionLasts, long},
	{"19 a vanished host is noticed", network.vanishedHostIsNoticed, needsCut | long | alone},
	{"20 Accept outlasts clients that give up", network.acceptOutlastsQuitters, ordinary},
	{"21 clients queue before Accept", network.clientsQueueBeforeAccept, ordinary},
	{"21 the server speaks first", network.serverSpeaksFirst, ordinary},
	{"22 closing the listener", network.closingTheListener, ordinary},
	{"23 addresses are TCPAddrs", network.addressesAreTCPAddrs, ordinary},
	{"24 addresses agree and outlast Close", network.addressesAgree, ordinary},
	{"24 a reverse proxy", network.httpReverseProxy, ordinary},
	{"25 RemoteAddr can be dialled", network.redialRemoteAddr, ordinary},
	{"26 an empty host covers both families", network.emptyHost, ordinary},
	{"26 each address of a name is tried", network.names, needsNames | alone},
	{"27 contexts bound only the call", network.contextsBoundOnlyTheCall, ordinary},
	{"27 dial errors", network.dialErrors, alone},
	{"27 a port in use", network.portInUse, alone},
	{"28 a pool's peek sees the EOF, and takes no byte", network.peekSeesWhatASocketWould, needsDescriptor},
	{"28 MySQL's pool loses no statement", network.mysqlPoolLosesNoStatement, needsDescriptor},
	{"28 raw I/O loses no byte", network.rawIOLosesNothing, needsDescriptor},
	{"28 a TCP socket copies from it", network.socketCopiesFromIt, needsDescriptor},
	{"29 it has a socket's options", network.hasASocketsOptions, ordinary},
	{"29 no linger resets", network.noLingerResets, needsReset},
	{"29 a linger delivers", network.lingerDelivers, ordinary},
	{"29 the read buffer can be made larger", network.readBufferGrows, needsReset},
	{"29 gRPC keep-alive needs no TCPConn", network.grpcKeepAlive, ordinary},
	{"29 gRPC notices a vanished host", network.grpcNoticesAVanishedHost, needsCut | long | alone},
	{"30 HTTP carries files", network.httpFiles, ordinary},
	{"31 net.Buffers", network.netBuffers, ordinary},
	{"32 nothing passes for TLS", network.nothingPassesForTLS, ordinary},
	{"33 tls.Client and tls.Server", network.tlsSession, ordinary},
	{"34 listeners and connections are map keys", network.mapKeys, ordinary},

	{"nettest", func(n network, t *testing.T) { nettest.TestConn(t, n.makePipe) }, ordinary},
	{"a reset has a socket's types and words", network.resetIsASocketsError, needsReset},
	{"errors name the network that was asked for", network.errorsNameTheNetwork, ordinary},
	{"a refusal has a socket's type and words", network.refusalIsASocketsError, alone},
	{"a connection that is dropped is collected", network.droppedConnectionIsCollected, ordinary},
	{"Control is asked in every dial", network.controlForbidsEveryDial, needsNames},
	{"httptrace sees each address once", network.traceSeesEachAddressOnce, needsNames},
	{"a name is looked up once", network.nameIsLookedUpOnce, needsNames},
	{"a large answer outlives a half-close that was never read", network.answerOutlivesAnUnreadEOF, ordinary},
	{"Accept has a deadline", network.acceptDeadline, ordinary},
	{"HTTP 1.1", dialect{major: 1}.session, ordinary},
	{"HTTP 1.1 over TLS", dialect{major: 1, secure: true}.session, ordinary},
	{"HTTP 2 without TLS", dialect{major: 2}.session, ordinary},
	{"HTTP 2 over TLS", dialect{major: 2, secure: true}.session, ordinary},
	{"gRPC", network.grpcInTheClear, ordinary},
	{"gRPC over TLS", network.grpcOverTLS, ordinary},
	{"gRPC stops gracefully and restarts", network.grpcRestart, alone},
}

// conform checks that the network behaves as TCP does, or as the documentation
// says where it cannot.
func (n network) conform(t *testing.T) {
	if !fullRun {
		n.runCases(t, ordinary)
		return
	}
	const rounds = 20
	for round := 1; round <= rounds && !t.Failed(); round++ {
		t.Run(fmt.Sprint("round ", round), func(t *testing.T) { n.runCases(t, ordinary) })
	}
	n.runCases(t, long)
}

// runCases runs either the ordinary cases or the long ones.
func (n network) runCases(t *testing.T, length caseTraits) {
	var together, apart []conformanceCase
	for _, c := range conformanceCases {
		switch {
		case c.traits&long != length, !n.canRun(c):
		case c.traits&alone != 0:
			apart = append(apart, c)
		default:
			together = append(together, c)
		}
	}
	tooMuch() // making it can stop the whole process for seconds, and a dial would then leave RDMA
	// Not t.Parallel, because the usual memlock limit must do with any number of cores.
	n.runAtOnce(t, 4, together)
	n.runAtOnce(t, 1, apart)
}

func (n network) canRun(c conformanceCase) bool {
	return (c.traits&needsNames == 0 || n.hooked != nil) &&
		(c.traits&needsChild == 0 || n.childDials != "" && canStopProcesses) &&
		(c.traits&needsDescriptor == 0 || runtime.GOOS != "windows" && (!n.emulatedTCP || !n.isSocket())) &&
		(c.traits&needsCut == 0 || n.cut != nil) &&
		(c.traits&needsReset == 0 || !n.bare)
}

func (n network) runAtOnce(t *testing.T, limit int, cases []conformanceCase) {
	var running sync.WaitGroup
	slots := make(chan struct{}, limit)
	for _, c := range cases {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(c.name, func(t *testing.T) { c.test(n, t) })
		})
	}
	running.Wait()
}
