package rdma

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

// A target is a mapping of one byte.
type target struct {
	writer, owner side
	bytes         []byte
}

func newTarget(writer, owner side) target {
	m, err := owner.Map(0, 1)
	require.NoError(owner.rig, err)
	owner.say(writer, []byte("mapped"))
	return target{writer, owner, m.Bytes()}
}

func (t target) place(value byte) {
	_, err := t.writer.WriteAt([]byte{value}, 0)
	assert.NoError(t.writer.rig, err)
}

// placeLast has the owner's library catch up only after the value has had time to be placed.
func (t target) placeLast(value byte, catchUp func()) {
	settle()
	time.AfterFunc(100*time.Millisecond, catchUp)
	t.place(value)
	time.Sleep(time.Second)
	t.writer.say(t.owner, []byte("placed"))
	require.Equal(t.writer.rig, value, t.bytes[0])
}

// What the peer's library copies lands later than what its device places.
func TestPlacedBytesDoNotOvertakeCopiedOnes(t *testing.T) {
	t.Run("behind a full send queue", func(t *testing.T) {
		eachWay(t, shared(qpstream.Sizes{SendDepth: 16}), func(r *rig, writer, owner side) {
			m := newTarget(writer, owner)
			client, server := r.ends()
			r.client.fabric.SetDelay(client, server, time.Millisecond)
			resume := owner.stop()
			for i := range byte(20) {
				m.place(i)
			}
			m.placeLast(99, resume)
		})
	})
	t.Run("that are still on TCP", func(t *testing.T) {
		onRig(t, withTCP, func(r *rig) {
			owner, writer := r.connect()
			m := newTarget(writer, owner)
			held, switchNow := owner.control.hold(recordSwitch)
			owner.moveToTCP(writer)
			<-held
			_, release := writer.control.hold(recordData)
			m.place(1)
			switchNow()
			m.placeLast(2, release)
		})
	})
	t.Run("that went before the new key had come", func(t *testing.T) {
		eachWay(t, withTCP, func(r *rig, writer, owner side) {
			m := newTarget(writer, owner)
			held, switchNow := r.latestTaps[1].Load().hold(recordJoined)
			owner.moveToTCP(writer)
			<-held
			settle()
			register := owner.machine.holdUp(uverbs.CmdRegMR)
			switchNow()
			settle()
			resume := owner.stop()
			m.place(1)
			register()
			m.placeLast(2, resume)

			defer owner.stop()()
			m.place(3)
			require.NoError(r, writer.drain())
			require.EqualValues(r, 3, m.bytes[0], "the device places them again")
		})
	})
}
