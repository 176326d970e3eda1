package rconn_test

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestNoPacketGoesToAForbiddenAddress(t *testing.T) {
	l, udp := deafToUDP(t)
	calls, forbidden := 0, errors.New("forbidden")
	dialer := rconn.Dialer{Config: rconn.Config{Transports: quicThenTCP, Control: func(string, string, syscall.RawConn) error {
		calls++
		return forbidden
	}}}
	_, err := dialer.Dial("tcp", l.Addr().String())
	require.ErrorIs(t, err, forbidden)
	require.Equal(t, 1, calls)
	require.NoError(t, udp.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	_, _, err = udp.ReadFrom(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestDrainNamesWhatItCannotWaitFor(t *testing.T) {
	conn, _ := net.Pipe()
	err := rconn.Drain(t.Context(), conn)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "*net.pipe")
	require.ErrorContains(t, rconn.Drain(t.Context(), nil), "nil")
	require.ErrorContains(t, rconn.Drain(t.Context(), tls.Client(nil, nil)), "nil")
}
