package emulator_test

import (
	"bytes"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func (e *end) address() netip.Addr { return netip.AddrFrom16(e.gid).Unmap() }

func TestLoss(t *testing.T) {
	const first, second = 100, 2000 // the MTU is 1,024
	for name, c := range map[string]struct {
		loss               emulator.Loss
		back               bool
		arrived, completed int
	}{
		"all":                  {loss: emulator.Loss{All: true}},
		"all answers":          {loss: emulator.Loss{All: true}, back: true, arrived: first + second},
		"large packets":        {loss: emulator.Loss{Above: 1023}, arrived: first, completed: 1},
		"none above the MTU":   {loss: emulator.Loss{Above: 1024}, arrived: first + second, completed: 2},
		"from a request":       {loss: emulator.Loss{FromRequest: 2}, arrived: first, completed: 1},
		"from a request's end": {loss: emulator.Loss{FromByte: first}, arrived: first - 1},
		"from a later byte":    {loss: emulator.Loss{FromByte: 778}, arrived: 777, completed: 1},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := connected(t, mlx4.New, verbs.RC)
			from, to := a, b
			if c.back {
				from, to = b, a
			}
			reached := from.host.SetLoss(to.address(), c.loss)
			copy(a.mr.Bytes(), bytes.Repeat([]byte{1}, memorySize))
			a.send(verbs.SendRequest{Op: verbs.OpWrite, Segments: a.segments(0, first), Remote: b.mr.Remote(0)})
			a.send(verbs.SendRequest{Op: verbs.OpWrite, Segments: a.segments(0, second), Remote: b.mr.Remote(first)})
			assert.Equal(t, c.arrived, bytes.IndexByte(b.mr.Bytes(), 0))
			assert.Equal(t, c.loss.FromByte+c.loss.FromRequest > 0, len(reached) > 0)
			for range c.completed {
				a.expect(verbs.Success)
			}
			a.expectNothing()

			from.host.SetLoss(to.address(), emulator.Loss{})
			for range 2 - c.completed {
				a.expect(verbs.Success)
			}
			assert.Equal(t, first+second, bytes.IndexByte(b.mr.Bytes(), 0))
		})
	}
}

func TestRemovedDeviceComesBackAsAnother(t *testing.T) {
	a, b := connected(t, mlx4.New, verbs.RC)
	before, err := b.host.Devices()
	require.NoError(t, err)
	b.receive(1, b.segments(0, 5)...)
	addAgain := b.host.RemoveDevice(b.address())
	a.send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("hello")})
	a.expectNothing()
	_, err = b.host.OpenDevice(before[0])
	require.ErrorIs(t, err, syscall.ENODEV)

	addAgain()
	after, err := b.host.Devices()
	require.NoError(t, err)
	assert.NotEqual(t, before[0].Index, after[0].Index)
	_, err = b.device.AllocPD()
	require.ErrorIs(t, err, syscall.EIO)
}
