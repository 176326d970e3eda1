package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func requireMessage(t *testing.T, from, to *verbstest.End, id verbs.RequestID) {
	t.Helper()
	to.Receive(id, to.Memory.Segment(0, 4))
	from.Send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("ping")})
	require.Equal(t, id, to.Next().ID)
}

func TestSlowCommandHoldsUpNoPostOrPoll(t *testing.T) {
	// The messages go between a and b, and the neighbour shares their CQ.
	type ends struct{ a, b, neighbour *verbstest.End }
	for name, c := range map[string]struct {
		cmd uverbs.Command
		run func(*verbstest.Rig, ends) error
	}{
		"CreateQP": {uverbs.CmdCreateQP, func(r *verbstest.Rig, e ends) error {
			qp, err := r.PD.CreateQP(r.Config(verbs.QPConfig{SendCQ: e.a.CQ}))
			if err != nil {
				return err
			}
			return qp.Close()
		}},
		"Close": {uverbs.CmdDestroyQP, func(_ *verbstest.Rig, e ends) error { return e.neighbour.Close() }},
		"Reset": {uverbs.CmdModifyQP, func(_ *verbstest.Rig, e ends) error { return e.neighbour.Reset() }},
		"Fail":  {uverbs.CmdModifyQP, func(_ *verbstest.Rig, e ends) error { return e.a.Fail() }},
		"Query": {uverbs.CmdQueryQP, func(_ *verbstest.Rig, e ends) error { return errorOf(e.b.Query()) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachFamily(t, func(t *testing.T, family emulator.Family) {
				kernel := emulate(t, family)
				r := open(t, kernel)
				config := r.Config(verbs.QPConfig{})
				var e ends
				e.a, e.b = r.ConnectedEnds(config, config)
				e.neighbour, _ = r.ConnectedEnds(config, config)

				slow, result := verbstest.HoldUp(t, kernel.Intercept, c.cmd), make(chan error)
				go func() { result <- c.run(r, e) }()
				slow.Await()
				requireMessage(t, e.a, e.b, 1)
				requireMessage(t, e.b, e.a, 2)
				slow.Finish()
				require.NoError(t, <-result)
			})
		})
	}
}

func TestNumberIsReusedBeforeItsFormerOwnerHasClosed(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		kernel, afterDestroy := emulate(t, family), func() {}
		r := open(t, edited{Kernel: kernel, command: func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
			if cmd == uverbs.CmdDestroyQP {
				defer afterDestroy()
			}
			return file.Command(cmd, request, response, private)
		}})
		config := r.Config(verbs.QPConfig{})
		former, _ := r.ConnectedEnds(config, verbs.QPConfig{})
		former.Receive(1)
		require.NoError(t, former.Fail()) // which leaves a completion behind

		var heir, peer *verbstest.End
		afterDestroy = func() {
			afterDestroy = func() {}
			kernel.SetNextQPNumber(uint32(former.Number()))
			heir, peer = r.ConnectedEnds(config, verbs.QPConfig{SignalAll: true})
			heir.Receive(2, heir.Memory.Segment(0, 1))
			peer.Send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte{1}})
			peer.Next()
		}
		require.NoError(t, former.Close())
		require.Equal(t, former.Number(), heir.Number())
		require.EqualValues(t, 2, heir.Next().ID)
		requireMessage(t, peer, heir, 3)
	})
}
