package rconn_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestEffectiveTransports(t *testing.T) {
	type list = []rconn.Transport
	for _, c := range []struct {
		variable         string
		configured, want list
	}{
		{"", nil, list{rconn.RDMA, rconn.TCP}},
		{" TCP , rdma,tcp", nil, list{rconn.TCP, rconn.RDMA}},
		{"rdma,tcp,", nil, list{rconn.RDMA, rconn.TCP}},
		{`"shm; tcp"`, nil, list{rconn.SHM, rconn.TCP}},
		{"quic tcp\r\n", nil, list{rconn.QUIC, rconn.TCP}},
		{`""`, nil, list{rconn.RDMA, rconn.TCP}},
		{"", list{"quic,tcp", ""}, list{rconn.QUIC, rconn.TCP}},
		{"nonsense", list{" RDMA"}, list{rconn.RDMA}},
	} {
		t.Setenv("RCONN_TRANSPORTS", c.variable)
		got, err := rconn.Config{Transports: c.configured}.EffectiveTransports()
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestBadSettingsSayWhatIsValid(t *testing.T) {
	_, err := rconn.Dial("udp", "127.0.0.1:1")
	require.EqualError(t, err, "dial udp: unknown network udp: use tcp, tcp4 or tcp6")

	t.Setenv("RCONN_TRANSPORTS", "rdma,roce")
	_, err = rconn.Dial("tcp", "127.0.0.1:1")
	require.EqualError(t, err, `dial tcp: RCONN_TRANSPORTS: unknown transport "roce"; the known ones are [rdma iwarp shm quic tcp]`)

	t.Setenv("RCONN_TRANSPORTS", ",")
	_, err = rconn.Dial("tcp", "127.0.0.1:1")
	require.ErrorContains(t, err, "names no transport")
}

func TestTransportsAreTriedAsListed(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	dial := func(transports ...rconn.Transport) (net.Conn, error) {
		dialer := rconn.Dialer{Config: rconn.Config{Transports: transports}}
		return dialer.Dial("tcp", l.Addr().String())
	}

	_, err = dial(rconn.RDMA)
	var why *fallback.Reason
	require.ErrorAs(t, err, &why)

	fellBack, err := dial(rconn.RDMA, rconn.TCP)
	require.NoError(t, err)
	defer fellBack.Close()
	assert.IsType(t, &net.TCPConn{}, fellBack)
	assert.Equal(t, why.Cause, fallback.ReasonOf(fellBack).Cause)

	chosen, err := dial(rconn.TCP, rconn.RDMA)
	require.NoError(t, err)
	defer chosen.Close()
	assert.Nil(t, fallback.ReasonOf(chosen))
}
