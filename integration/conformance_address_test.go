package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func (n network) addressesAreTCPAddrs(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	server := n.accept(t, l)
	for _, address := range []net.Addr{l.Addr(), client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr()} {
		require.IsType(t, &net.TCPAddr{}, address)
		assert.NotZero(t, address.(*net.TCPAddr).Port)
	}
}

func (n network) addressesAgree(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	server := n.accept(t, l)
	all := func() string {
		return fmt.Sprint(client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr(), l.Addr())
	}
	open := all()
	require.NoError(t, errors.Join(client.Close(), server.Close(), l.Close()))
	assert.Equal(t, open, all(), "Close changed them")

	assert.Equal(t, n.host, l.Addr().(*net.TCPAddr).IP.String())
	assert.Equal(t, n.dialHost, client.LocalAddr().(*net.TCPAddr).IP.String())
	assert.Equal(t, l.Addr().String(), client.RemoteAddr().String())
	assert.Equal(t, l.Addr().String(), server.LocalAddr().String())
	assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
}

// hosts returns the listening host's addresses, one of each family that it has.
func (n network) hosts() []string {
	if n.otherFamily == "" {
		return []string{n.host}
	}
	return []string{n.host, n.otherFamily}
}

func (n network) emptyHost(t *testing.T) {
	l := n.listenerAt(t, ":0")
	assert.True(t, l.Addr().(*net.TCPAddr).IP.IsUnspecified(), l.Addr())
	for _, host := range n.hosts() {
		address := net.JoinHostPort(host, portOf(l.Addr()))
		client := n.connect(t, address)
		server := n.accept(t, l)
		assert.Equal(t, address, server.LocalAddr().String())
		assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
	}
}

// pgx does so to cancel a query.
func (n network) redialRemoteAddr(t *testing.T) {
	l := n.listener(t)
	remote := n.connect(t, l.Addr().String()).RemoteAddr()
	family, wrongFamily := "tcp4", "tcp6"
	if netip.MustParseAddr(n.host).Is6() {
		family, wrongFamily = wrongFamily, family
	}
	for _, name := range []string{remote.Network(), family} {
		conn, err := n.dial(bounded(t), name, remote.String())
		assert.Equal(t, remote.String(), n.adopt(t, conn, err).RemoteAddr().String())
	}
	_, err := n.dial(bounded(t), wrongFamily, remote.String())
	var unsuitable *net.AddrError
	require.ErrorAs(t, err, &unsuitable)
}

func (n network) names(t *testing.T) {
	const name = "server.test."
	n.dial = n.hooked(dialHooks{resolver: resolverOf(name, n.hosts())})

	// Whichever address is tried first, it is the wrong one in one of these rounds.
	for _, host := range n.hosts() {
		l := n.listenerAt(t, net.JoinHostPort(host, "0"))
		client := n.connect(t, net.JoinHostPort(name, portOf(l.Addr())))
		assert.Equal(t, l.Addr().String(), client.RemoteAddr().String())
	}

	_, err := n.dial(bounded(t), "tcp", "nobody.test.:80")
	var unknown *net.DNSError
	require.ErrorAs(t, err, &unknown)
	assert.True(t, unknown.IsNotFound)
	_ = requireOpError(t, err, "dial", unknown)
}

// resolverOf knows one name. It opens no socket.
func resolverOf(name string, hosts []string) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_ = answerQuery(server, name, hosts) // the lookup fails in turn
		}()
		return client, nil
	}}
}

func answerQuery(conn net.Conn, name string, hosts []string) error {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return err
	}
	query := make([]byte, length)
	_, err := io.ReadFull(conn, query)
	var message dnsmessage.Message
	if err = errors.Join(err, message.Unpack(query)); err != nil {
		return err
	}

	question := message.Questions[0]
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	if question.Name.String() != name {
		message.RCode, hosts = dnsmessage.RCodeNameError, nil
	}
	for _, host := range hosts {
		answer := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}}
		switch ip := netip.MustParseAddr(host); {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			answer.Body = &dnsmessage.AResource{A: ip.As4()}
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			answer.Body = &dnsmessage.AAAAResource{AAAA: ip.As16()}
		default:
			continue
		}
		message.Answers = append(message.Answers, answer)
	}
	reply, err := message.Pack()
	if err != nil {
		return err
	}
	_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err
}
