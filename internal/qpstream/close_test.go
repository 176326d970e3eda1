package qpstream

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// C takes any goodbye for a clean end, so it must get one only after the last byte.

func TestCloseWithUnreadInputStillDeliversToC(t *testing.T) {
	for name, closeUnread := range map[string]func(a, b *end){
		"input before Close": func(a, b *end) {
			b.write([]byte("unread"))
			require.ErrorIs(t, a.Close(), socket.ErrUnconfirmed)
		},
		"input after Close": func(a, b *end) {
			require.ErrorIs(t, a.Close(), socket.ErrUnconfirmed)
			b.write(noise(1 << 20)) // more than a takes, unless it drops them
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, n *network) {
				n.likeC = true
				a, b := n.connect()
				data := a.clog()
				closeUnread(a, b)
				time.Sleep(time.Hour)
				b.requireRest(data, nil)
				require.NoError(t, a.Drain(t.Context()))
			})
		})
	}
}

func TestCGetsNoGoodbyeAfterATruncatedStream(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC = true
		a, b := n.connect()
		data := a.clog()
		a.Reset()
		linger()
		b.requireRest(data[:takenUnread], syscall.ECONNRESET)
		require.ErrorIs(t, a.Drain(t.Context()), syscall.ETIMEDOUT)
	})
}

// On iWARP a completion may mean only that TCP has the bytes.
func TestCloseOnIWARPLingersForC(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC, n.iwarp = true, true
		a, b := n.connect()
		a.write([]byte("last words"))
		require.NoError(t, a.Close())
		settle()
		b.Lock()
		b.Linger(10 * socket.LingerLimit) // C hangs up only when its application closes
		b.Unlock()
		time.Sleep(socket.LingerLimit - time.Second)
		require.NoError(t, b.lost.Err(), "hung up")
		linger()
		require.Error(t, b.lost.Err())
	})
}

func TestNoLingeringOnIWARPAfterAViolation(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC, n.iwarp = true, true
		a, b := n.connect()
		m, err := a.Map(0, 10)
		require.NoError(t, err)
		_, err = endQP{b}.PostSend([]verbs.SendRequest{{Op: verbs.OpSend}}) // which holds no message
		require.NoError(t, err)
		a.requireRest(nil, syscall.EPROTO)
		settle()
		b.Lock()
		b.Linger(10 * socket.LingerLimit)
		b.Unlock()
		require.LessOrEqual(t, elapsed(func() { require.NoError(t, m.Unmap()) }), socket.HangUpWait)
		settle()
		require.Error(t, b.lost.Err(), "still connected")
	})
}
