package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dialHooks are the fields that net.Dialer and rconn.Dialer share.
type dialHooks struct {
	resolver *net.Resolver
	control  func(ctx context.Context, network, address string, c syscall.RawConn) error
}

// forbiddenHost is never dialled, as these tests show.
const forbiddenHost = "127.0.0.9"

var errForbidden = errors.New("forbidden")

type policyKey struct{}

// forbid goes by the host in its context, and by a real socket.
func forbid(ctx context.Context, network, address string, c syscall.RawConn) error {
	if host, _, _ := net.SplitHostPort(address); host == ctx.Value(policyKey{}).(string) {
		return errForbidden
	}
	if network != "tcp4" && network != "tcp6" {
		return fmt.Errorf("the network is %q", network)
	}
	return c.Control(func(uintptr) {})
}

func (n network) controlForbidsEveryDial(t *testing.T) {
	l, dial := n.listener(t), n.hooked(dialHooks{control: forbid})
	for range 2 { // the second time there is a trunk
		conn, err := dial(context.WithValue(bounded(t), policyKey{}, n.host), "tcp", l.Addr().String())
		require.Nil(t, conn)
		failure := requireOpError(t, err, "dial", errForbidden)
		require.Same(t, errForbidden, failure.Err)
		require.Equal(t, l.Addr().String(), failure.Addr.String())

		conn, err = dial(context.WithValue(bounded(t), policyKey{}, forbiddenHost), "tcp", l.Addr().String())
		write(t, n.adopt(t, conn, err), []byte("allowed"))
		requireRead(t, n.accept(t, l), []byte("allowed"))
	}
	setAcceptDeadline(t, l, 50*time.Millisecond)
	_, err := l.Accept()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func (n network) traceSeesEachAddressOnce(t *testing.T) {
	const name = "server.test."
	var (
		mu       sync.Mutex
		lookups  []string
		connects = map[string][]string{}
	)
	note := func(address, event string) {
		mu.Lock()
		defer mu.Unlock()
		connects[address] = append(connects[address], event)
	}
	ctx := httptrace.WithClientTrace(context.WithValue(bounded(t), policyKey{}, forbiddenHost), &httptrace.ClientTrace{
		DNSStart:     func(info httptrace.DNSStartInfo) { lookups = append(lookups, info.Host) },
		DNSDone:      func(httptrace.DNSDoneInfo) { lookups = append(lookups, "done") },
		ConnectStart: func(network, address string) { note(address, network) },
		ConnectDone:  func(_, address string, err error) { note(address, fmt.Sprint(errors.Unwrap(err))) },
	})
	l := n.listener(t)
	dial := n.hooked(dialHooks{resolverOf(name, []string{forbiddenHost, n.host}), forbid})
	for range 2 {
		lookups, connects = nil, map[string][]string{}
		conn, err := dial(ctx, "tcp", net.JoinHostPort(name, portOf(l.Addr())))
		n.adopt(t, conn, err)
		n.accept(t, l)
		assert.Equal(t, []string{name, "done"}, lookups)
		// The resolver's order depends on the routes.
		if skipped := net.JoinHostPort(forbiddenHost, portOf(l.Addr())); connects[skipped] != nil {
			assert.Equal(t, []string{"tcp", "forbidden"}, connects[skipped])
			delete(connects, skipped)
		}
		assert.Equal(t, map[string][]string{l.Addr().String(): {"tcp", "<nil>"}}, connects)
	}
}
