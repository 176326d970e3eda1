package conntable

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var sample = []rconn.ConnInfo{{
	Local: netip.MustParseAddrPort("192.0.2.1:80"), Remote: netip.MustParseAddrPort("192.0.2.2:4000"), State: rconn.Established,
	Transport: rconn.RDMA, Device: "mlx5_0", Backend: "mlx5", Trunk: 1, Moves: 2,
	BytesSent: 3, BytesReceived: 4, Unread: 5, CreditStall: 6 * time.Millisecond,
}, {
	Local: netip.MustParseAddrPort("[::1]:80"), Remote: netip.MustParseAddrPort("[::1]:4000"), State: rconn.CloseWait,
	Transport: rconn.TCP, Fallback: &fallback.Reason{Cause: fallback.NoSHM, Err: errors.New("<script>\x1b[2J\n\u009b\u202e")},
}}

func written(t *testing.T, write func(io.Writer, []Row) error, rows []Row) string {
	var out strings.Builder
	require.NoError(t, write(&out, rows))
	return out.String()
}

func TestText(t *testing.T) {
	assert.Equal(t, `Netid State      Recv-Q Local Address:Port Peer Address:Port Device Backend Trunk Sent Received Stalled Moves Fallback
rdma  ESTAB      5      192.0.2.1:80       192.0.2.2:4000    mlx5_0 mlx5    1     3    4        6ms     2     -
tcp   CLOSE-WAIT 0      [::1]:80           [::1]:4000        -      -       -     0    0        0s      0     no-shm

no-shm (1): shared memory could not be used (<script>\x1b[2J\n\u009b\u202e); `+fallback.NoSHM.Advice()+"\n", written(t, WriteText, Rows(sample)))
}

func TestOneLongCellStaysTextInItsOwnRow(t *testing.T) {
	rows := Rows(sample)
	rows[1].Device = strings.Repeat("\x1b\n", 10_000)
	text := written(t, WriteText, rows)
	assert.NotContains(t, text, "\x1b")
	assert.Less(t, len(strings.Split(text, "\n")[1]), 200)
}

func TestJSON(t *testing.T) {
	text := written(t, WriteJSON, Rows(sample))
	assert.Contains(t, text, `{"local":"192.0.2.1:80","remote":"192.0.2.2:4000","state":"established","transport":"rdma","device":"mlx5_0",`+
		`"backend":"mlx5","trunk":1,"moves":2,"bytes_sent":3,"bytes_received":4,"unread":5,"credit_stall_ns":6000000}`)
	assert.Contains(t, text, `(\u003cscript\u003e\u001b[2J\n\u009b\u202e)`)
	for _, rows := range [][]Row{nil, Rows(sample)} {
		read, err := ReadJSON(iotest.OneByteReader(strings.NewReader(written(t, WriteJSON, rows))))
		require.NoError(t, err)
		assert.Equal(t, rows, read)
	}
	read, err := ReadJSON(strings.NewReader(`[{"transport":"tcp","from_a_later_release":[1]}]`))
	require.NoError(t, err)
	assert.Len(t, read, 1)
}

// endless repeats a text.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestOtherAnswersAreRefused(t *testing.T) {
	const row = `{"transport":"tcp"},`
	for _, c := range []struct{ start, repeated, want string }{
		{"<html>", "", "no list"},
		{`{"status":"ok"}`, "", "no list"},
		{`[1]`, "", "no list"},
		{`[{"name":"a"}]`, "", "no list"},
		{"", "", "cut short"},
		{"[" + row, "", "cut short"},
		{`[{"transport":"tcp"}`, "", "cut short"},
		{"", " ", "more than 64 KiB"},
		{`[{"device":"`, "a", "more than 64 KiB"},
		{"[", row, "more than 1000 connections"},
		{"[", strings.Repeat(" ", 32<<10) + row, "or 1 MiB"},
	} {
		var answer io.Reader = strings.NewReader(c.start)
		if c.repeated != "" {
			answer = io.MultiReader(answer, &endless{text: strings.Repeat(c.repeated, 100)})
		}
		_, err := readJSON(answer, 1000, 1<<20)
		assert.ErrorContains(t, err, c.want, c.start)
	}
}
