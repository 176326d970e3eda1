package rdma

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

// The peer reads the new QP only after the switch, which an exit would lose.
func TestNewQPConfirmsNothingBeforeTheSwitchHasArrived(t *testing.T) {
	eachWay(t, withTCP, func(r *rig, a, b side) {
		held, release := a.control.hold(recordSwitch)
		a.moveToTCP(b)
		<-held
		a.write([]byte("x"))
		require.ErrorIs(r, a.drain(), context.DeadlineExceeded)
		release()
		require.NoError(r, a.drain())
		b.expect([]byte("x"))
	})
}

func TestDrainEndsIfTheSwitchIsNeverAcknowledged(t *testing.T) {
	onRig(t, withTCP, func(r *rig) {
		dialler, listener := r.connect()
		listener.control.lostAcks.Store(true)
		listener.moveToTCP(dialler)
		time.Sleep(5 * time.Second)
		require.NoError(r, dialler.OnTCP())
		r.serverTCP.Filter(serverAddress.Port(), tcp.Reject)
		listener.write([]byte("x"))
		require.NoError(r, dialler.control.Close())
		require.ErrorIs(r, listener.drain(), syscall.ECONNRESET)
	})
}

func TestControlConnectionMayBeLostJustAfterAMove(t *testing.T) {
	onRig(t, withTCP, func(r *rig) {
		dialler, listener := r.connect()
		held, release := listener.control.hold(recordSwitch)
		dialler.moveToTCP(listener)
		<-held
		time.Sleep(time.Second) // so that it asks seldom for acknowledgements
		release()
		time.Sleep(time.Millisecond)
		require.NoError(r, dialler.control.Close())
		listener.say(dialler, []byte("x"))
		require.NoError(r, listener.drain())
	})
}

func TestBytesThatThePeerLacksAreUnconfirmedAgain(t *testing.T) {
	eachWay(t, withTCP, func(r *rig, a, b side) {
		a.write([]byte("lost with its completion"))
		settle()
		peer := b.turnOn(a)
		_, release := a.control.hold(recordData)
		peer.send(resumeAt(peer.stop() - uint64(len("completion"))))
		settle()
		require.ErrorIs(r, a.drain(), context.DeadlineExceeded)
		release()
		require.Equal(r, "completion", string(peer.hear(recordData)))
		require.NoError(r, a.drain())
	})
}

func TestWindowThatFillsBeforeTheSwitchOpensAgain(t *testing.T) {
	onRig(t, shared(qpstream.Sizes{ReceiveBuffer: 128 << 10, SendBuffer: 64 << 10}), func(r *rig) {
		diallers, listeners := r.connectMany(8)
		held, release := listeners[0].control.hold(recordSwitch)
		diallers[0].moveToTCP(listeners[0])
		<-held
		counts, total := writeAll(listeners, noise(100<<10))
		require.Less(r, total, len(counts)*100<<10)
		release()
		for _, s := range listeners { // nobody reads, so no frame comes back
			require.NoError(r, s.drain())
		}
	})
}
