package verbs_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestDeviceWithNoBackendIsNamed(t *testing.T) {
	for want, edit := range map[string]func(*uverbs.DeviceInfo){
		"device mlx4_0: no back end for kernel driver bnxt_re":               func(d *uverbs.DeviceInfo) { d.Driver = 6 },
		"device mlx4_0: no back end for kernel driver number 99":             func(d *uverbs.DeviceInfo) { d.Driver = 99 },
		"device mlx4_0: no back end for version 77 of the mlx4 driver's ABI": func(d *uverbs.DeviceInfo) { d.ABI = 77 },
	} {
		_, err := verbs.Host(uverbs.NewHost(edited{Kernel: emulate(t, mlx4.New()), device: edit})).Open("mlx4_0")
		require.ErrorIs(t, err, verbs.ErrNoBackend)
		require.EqualError(t, err, want)
	}
}

func TestOpenThatFailsLeavesNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		for _, cmd := range []uverbs.Command{uverbs.CmdGetContext, uverbs.CmdAllocAsyncEvent, uverbs.CmdQueryDevice} {
			kernel := emulate(t, family)
			kernel.Refuse(cmd, syscall.EIO)
			require.ErrorIs(t, errorOf(verbs.Host(uverbs.NewHost(kernel)).Open(family.Model().Name)), syscall.EIO)
		}
	})
}

func TestInlineSizeThatIsRefused(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		kernel := emulate(t, family)
		r := open(t, kernel)
		for limit, want := range map[uint32]int{0: 0, 15: 0, 64: 64, 100: 64, 128: 128} {
			kernel.SetInlineLimit(limit)
			config := r.Config(verbs.QPConfig{})
			config.Capacity.Inline = 256
			_, err := r.PD.CreateQP(config)
			require.ErrorIs(t, err, verbs.ErrInvalid)
			require.ErrorContains(t, err, "256 inline bytes")

			config.AcceptLessInline = true
			assert.Equal(t, want, r.NewEnd(config).Capacity().Inline)
		}
	})
}

func TestInvalidArguments(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		kernel := emulate(t, family)
		r, other := open(t, kernel), open(t, kernel)
		limits := r.Device.Limits()
		create := func(config verbs.QPConfig) error { return errorOf(r.PD.CreateQP(r.Config(config))) }
		fresh, placed, receiving := r.NewEnd(verbs.QPConfig{}), r.NewEnd(verbs.QPConfig{}), r.NewEnd(verbs.QPConfig{})
		require.NoError(t, errors.Join(placed.Init(verbs.InitAttr{Port: 1}), receiving.Init(verbs.InitAttr{Port: 1}),
			receiving.ReadyToReceive(verbs.RecvAttr{Path: r.Path, MTU: verbs.MTU1024})))
		foreignSRQ := verbstest.Keep(other.PD.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1}))(t)

		for want, err := range map[string]error{
			"a CQ is 0":           errorOf(r.Device.CreateCQ(0)),
			"a CQ is -1":          fresh.CQ.Resize(-1),
			"the port is 2":       errorOf(r.Device.QueryPort(2)),
			"the port is 0":       errorOf(r.Device.GIDs(0)),
			"a region of 0":       errorOf(r.PD.Alloc(0, 0)),
			"rights of access":    errorOf(r.PD.Alloc(1, 1<<9)),
			"queue pair type 5":   create(verbs.QPConfig{Type: 5}),
			"RecvCQ of its own":   create(other.Config(verbs.QPConfig{})),
			"SRQ must be":         create(verbs.QPConfig{SRQ: foreignSRQ}),
			"takes no RecvCQ":     create(verbs.QPConfig{Type: verbs.XRCSend}),
			"SendDepth is":        create(verbs.QPConfig{Capacity: verbs.Capacity{SendDepth: limits.QueueDepth + 1}}),
			"RecvSegments is -1":  create(verbs.QPConfig{Capacity: verbs.Capacity{RecvSegments: -1}}),
			"Depth is 0":          errorOf(r.PD.CreateSRQ(verbs.SRQConfig{Segments: 1})),
			"both a Domain":       errorOf(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1, CQ: fresh.CQ})),
			"the limit is -1":     foreignSRQ.SetLimit(-1),
			"a path on":           errorOf(r.PD.CreateAH(verbs.Path{Port: 1})),
			"VLAN is 4096":        errorOf(r.PD.CreateAH(verbs.Path{Port: 1, Global: true, DestLID: 1, VLAN: 4096})),
			"Port is 0":           fresh.Init(verbs.InitAttr{}),
			"MTU is 0":            placed.ReadyToReceive(verbs.RecvAttr{Path: r.Path}),
			"RNRRetries is 8":     receiving.ReadyToSend(verbs.SendAttr{RNRRetries: 8}),
			"Reads is 200":        receiving.ReadyToSend(verbs.SendAttr{Reads: 200}),
			"the queue takes":     errorOf(foreignSRQ.PostRecv([]verbs.RecvRequest{{Segments: make([]verbs.Segment, 100)}})),
			"a message holds 2 G": errorOf(placed.PostRecv([]verbs.RecvRequest{{Segments: []verbs.Segment{{Length: 1 << 31}, {Length: 1}}}})),
		} {
			require.ErrorIs(t, err, verbs.ErrInvalid, want)
			require.ErrorContains(t, err, want)
		}

		for want, err := range map[string]error{
			"receiving needs Init":      errorOf(fresh.PostRecv(make([]verbs.RecvRequest, 1))),
			"Fail needs Init":           fresh.Fail(),
			"sending needs ReadyToSend": errorOf(receiving.PostSend(make([]verbs.SendRequest, 1))),
			"the order is":              placed.ReadyToSend(verbs.SendAttr{}),
		} {
			require.ErrorIs(t, err, verbs.ErrState, want)
			require.ErrorContains(t, err, want)
		}
		require.NoError(t, receiving.ReadyToSend(verbs.SendAttr{}))
		require.ErrorIs(t, errorOf(receiving.PostSend([]verbs.SendRequest{{Op: verbs.OpRead}})), verbs.ErrState)
	})
}

func TestChainStopsAtItsInvalidRequest(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		a, b := open(t, emulate(t, family)).ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{})
		good := verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte{1}, Remote: b.Memory.Remote(0)}
		word := []verbs.Segment{a.Memory.Segment(0, 8)}
		for want, bad := range map[string]verbs.SendRequest{
			"unknown operation 7":          {Op: 7},
			"unknown operation 4294967295": {Op: 1<<32 - 1},
			"unknown flags":                {Flags: 1 << 3},
			"takes no Destination":         {To: &verbs.Destination{}},
			"inline bytes;":                {Inline: make([]byte, a.Capacity().Inline+1)},
			"segments;":                    {Segments: make([]verbs.Segment, a.Capacity().SendSegments+1)},
			"both":                         {Inline: []byte{1}, Segments: word},
			"cannot be inline":             {Op: verbs.OpRead, Inline: []byte{1}},
			"one segment":                  {Op: verbs.OpFetchAdd},
			"of 8 bytes":                   {Op: verbs.OpFetchAdd, Segments: []verbs.Segment{a.Memory.Segment(0, 4)}},
			"a multiple of 8":              {Op: verbs.OpCompareSwap, Segments: word, Remote: b.Memory.Remote(4)},
		} {
			good.ID++
			posted, err := a.PostSend([]verbs.SendRequest{good, bad, good})
			require.ErrorIs(t, err, verbs.ErrInvalid)
			require.ErrorContains(t, err, want)
			require.Equal(t, 1, posted)
			require.Equal(t, good.ID, a.Next().ID)
			count, err := a.CQ.Poll(make([]verbs.Completion, 1))
			require.NoError(t, err)
			require.Zero(t, count)
		}
	})
}

func TestFullQueueTakesRequestsAgainOnceItHasDrained(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		a, b := open(t, emulate(t, family)).ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{})
		requests := make([]verbs.SendRequest, a.Capacity().SendDepth+1)
		for i := range requests {
			requests[i] = verbs.SendRequest{ID: verbs.RequestID(i), Op: verbs.OpWrite, Inline: []byte{1}, Remote: b.Memory.Remote(0)}
		}
		for range 5 {
			posted, err := a.PostSend(requests)
			require.ErrorIs(t, err, verbs.ErrQueueFull)
			require.Equal(t, len(requests)-1, posted)
			for i := range posted {
				require.EqualValues(t, i, a.Next().ID)
			}
		}
	})
}

func TestClosedObjectsGiveErrors(t *testing.T) {
	r := open(t, emulate(t, mlx4.New()))
	r.Path.DestMAC = [6]byte{2}
	srq := verbstest.Keep(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1}))(t)
	ah := verbstest.Keep(r.PD.CreateAH(r.Path))(t)
	config := r.Config(verbs.QPConfig{SRQ: srq})
	end := r.NewEnd(config)
	end.Connect(end.Number(), 0)

	for _, parent := range []io.Closer{srq, end.CQ, r.PD, r.Device} {
		require.ErrorIs(t, parent.Close(), verbs.ErrInUse)
	}
	for _, object := range []io.Closer{end.QP, srq, ah, end.Memory, end.CQ} {
		require.NoError(t, object.Close())
		require.ErrorIs(t, object.Close(), verbs.ErrClosed)
	}
	require.ErrorIs(t, errorOf(r.PD.CreateQP(config)), verbs.ErrClosed)
	require.NoError(t, errors.Join(r.PD.Close(), r.Device.Close()))

	assert.Nil(t, end.Memory.Bytes())
	for i, err := range []error{
		errorOf(end.PostSend(make([]verbs.SendRequest, 1))), errorOf(end.PostRecv(make([]verbs.RecvRequest, 1))),
		end.Init(verbs.InitAttr{}), end.ReadyToReceive(verbs.RecvAttr{}), end.ReadyToSend(verbs.SendAttr{}),
		end.Fail(), end.Reset(), errorOf(end.State()),
		errorOf(srq.PostRecv(make([]verbs.RecvRequest, 1))), srq.SetLimit(1), errorOf(srq.Limit()),
		errorOf(end.CQ.Poll(make([]verbs.Completion, 1))), end.CQ.Arm(), end.CQ.ArmSolicited(), end.CQ.Resize(1), end.CQ.Wait(t.Context()),
		errorOf(r.PD.Alloc(1, 0)), errorOf(r.PD.CreateQP(config)), errorOf(r.PD.CreateAH(r.Path)),
		errorOf(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1})), r.PD.Close(),
		errorOf(r.Device.AllocPD()), errorOf(r.Device.CreateCQ(1)), errorOf(r.Device.AllocXRCDomain()),
		errorOf(r.Device.QueryPort(1)), errorOf(r.Device.GIDs(1)), r.Device.SelfTest(t.Context()), r.Device.Close(),
	} {
		assert.ErrorIs(t, err, verbs.ErrClosed, "call %d", i)
	}
}

// The queue pairs share two CQs the opposite way round, which would deadlock if
// the CQs were locked in the order in which they are named.
func TestCloseAndResetRaceWithPostsAndPolls(t *testing.T) {
	eachFamily(t, func(t *testing.T, family emulator.Family) {
		r := open(t, emulate(t, family))
		cqs := []*verbs.CQ{verbstest.Keep(r.Device.CreateCQ(1000))(t), verbstest.Keep(r.Device.CreateCQ(1000))(t)}
		var pollers sync.WaitGroup
		for _, cq := range cqs {
			pollers.Go(func() {
				var err error
				for completions := make([]verbs.Completion, 64); err == nil; {
					if err = errors.Join(cq.Arm(), errorOf(cq.Poll(completions))); err == nil {
						err = cq.Wait(context.Background())
					}
				}
				assert.ErrorIs(t, err, verbs.ErrClosed)
			})
		}
		for range 20 {
			a, b := r.ConnectedEnds(
				verbs.QPConfig{SendCQ: cqs[0], RecvCQ: cqs[1], SignalAll: true}, verbs.QPConfig{SendCQ: cqs[1], RecvCQ: cqs[0], SignalAll: true})
			var users sync.WaitGroup
			for from, to := range map[*verbstest.End]*verbstest.End{a: b, b: a} {
				write := []verbs.SendRequest{{Op: verbs.OpWrite, Inline: []byte{1}, Remote: to.Memory.Remote(0)}}
				from.Send(write...)
				users.Go(func() {
					for range 10 {
						if _, err := from.PostSend(write); err != nil && !errors.Is(err, verbs.ErrState) {
							assert.ErrorIs(t, err, verbs.ErrClosed)
						}
					}
				})
				users.Go(func() { assert.NoError(t, errors.Join(from.Reset(), from.Close())) })
			}
			users.Wait()
			require.NoError(t, errors.Join(a.Memory.Close(), b.Memory.Close()))
		}
		require.NoError(t, errors.Join(cqs[0].Close(), cqs[1].Close()))
		pollers.Wait()
	})
}
