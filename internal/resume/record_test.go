package resume

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// FuzzRecords requires that what is decoded is what was sent, and has all that its kind's readers use.
func FuzzRecords(f *testing.F) {
	ticket := rsocket.Ticket{1}
	var all []byte
	for _, r := range []record{
		{recordData, []byte("x")}, {recordSpill, append(offset(7).marshal(), 'x')}, {kind: recordPing}, {kind: recordPong},
		{kind: recordStop}, {recordResume, offset(7).marshal()}, {kind: recordSeek}, {kind: recordOffer},
		{recordOffer, appendAddress(ticket[:], netip.IPv6Loopback())}, joined(ticket, netip.MustParseAddrPort("192.0.2.1:80")),
		{recordSwitch, ticket[:]},
	} {
		f.Add(r.appendTo(nil))
		f.Add(record{r.kind, append(slices.Clone(r.body), 0)}.appendTo(nil))
		all = r.appendTo(all)
	}
	f.Add(all)
	f.Add([]byte{byte(recordData), 0xff, 0xff, 0xff})

	f.Fuzz(func(t *testing.T, sent []byte) {
		var (
			r       record
			spilled spill
			again   []byte
		)
		from := bytes.NewReader(sent)
		err := r.readNext(from)
		for ; err == nil; err = r.readNext(from) {
			switch again = r.appendTo(again); r.kind {
			case recordSpill:
				_ = spilled.add(r.offset(), r.body[offsetSize:], 8)
			case recordResume:
				sender := offsets{skipped: 2}
				sender.place(span{10, 20}, 5)
				if at, err := sender.resumeAt(r.offset(), 5, 30); err == nil {
					require.True(t, 5 <= at && at <= 10 || 20 < at && at <= 30, "it resumes at %d", at)
				}
			case recordOffer:
				if len(r.body) > 0 {
					require.LessOrEqual(t, len(r.offered()), MaxOffered)
				}
			case recordJoined, recordSwitch:
				r.ticket()
			}
		}
		require.True(t, bytes.HasPrefix(sent, again))
		require.True(t, errors.Is(err, syscall.EPROTO) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF), err)
		require.LessOrEqual(t, cap(r.body), 3*maxData)
	})
}
