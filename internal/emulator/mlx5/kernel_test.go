package mlx5_test

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

type change func(*uverbs.Private)

func set(offset int, value uint32) change {
	return func(p *uverbs.Private) { binary.NativeEndian.PutUint32(p.Request[offset:], value) }
}

func shift(offset int, by uint64) change {
	return func(p *uverbs.Private) {
		binary.NativeEndian.PutUint64(p.Request[offset:], binary.NativeEndian.Uint64(p.Request[offset:])+by)
	}
}

func cut(size int) change { return func(p *uverbs.Private) { p.Request = p.Request[:size] } }

// makeOneOfEach closes all again, and returns the first error.
func makeOneOfEach(t *testing.T, family emulator.Family) (err error) {
	address := netip.MustParseAddr("192.0.2.1")
	host, err := verbstest.Keep(emulator.NewFabric(), nil)(t).AddHost(family, address)
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	device, err := verbs.Host(uverbs.NewHost(host)).Open("mlx5_0")
	if err != nil {
		return err
	}
	pd := verbstest.Keep(verbstest.Keep(device, nil)(t).AllocPD())(t)
	cq, err := device.CreateCQ(7)
	if err != nil {
		return err
	}
	verbstest.Keep(cq, nil)(t)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: verbs.Capacity{SendDepth: 4, RecvDepth: 4}})
	if err != nil {
		return err
	}
	verbstest.Keep(qp, nil)(t)
	srq, err := pd.CreateSRQ(verbs.SRQConfig{Depth: 7, Segments: 1})
	if err != nil {
		return err
	}
	verbstest.Keep(srq, nil)(t)
	ah, err := pd.CreateAH(verbs.Path{Port: 1, Global: true, DestGID: address.As16()})
	if err != nil {
		return err
	}
	return ah.Close()
}

// Each case is a check in drivers/infiniband/hw/mlx5, in Linux 6.1 and 6.12.
func TestCommandsThatLinuxRefuses(t *testing.T) {
	const context, cq, qp, srq = uverbs.CmdGetContext, uverbs.CmdCreateCQ, uverbs.CmdCreateQP, uverbs.CmdCreateSRQ
	for name, test := range map[string]struct {
		cmd    uverbs.Command
		change change
		want   error
	}{
		"nothing wrong":                 {context, func(*uverbs.Private) {}, nil},
		"no request for a context":      {context, cut(0), syscall.EINVAL},
		"the oldest request":            {context, cut(8), nil},
		"unknown context flags":         {context, set(8, 2), syscall.EOPNOTSUPP},
		"a context's mask":              {context, set(12, 1), syscall.EOPNOTSUPP},
		"a context's reserved word":     {context, set(20, 1), syscall.EOPNOTSUPP},
		"no registers":                  {context, set(0, 0), syscall.EINVAL},
		"too many registers":            {context, set(0, 514), syscall.ENOMEM},
		"all registers dedicated":       {context, set(4, 16), syscall.EINVAL},
		"a short request for a CQ":      {cq, cut(20), syscall.EINVAL},
		"CQEs of 32 bytes":              {cq, set(16, 32), syscall.EINVAL},
		"unknown CQ flags":              {cq, set(20, 8<<16), syscall.EINVAL},
		"a CQ's reserved word":          {cq, set(28, 1), syscall.EINVAL},
		"a CQ that is not on a page":    {cq, shift(0, 64), syscall.EINVAL},
		"a CQ's record nowhere":         {cq, shift(8, 1<<40), syscall.EFAULT},
		"no room for a CQ's number":     {cq, func(p *uverbs.Private) { p.Response = nil }, syscall.EFAULT},
		"a short request for a QP":      {qp, cut(40), syscall.EINVAL},
		"a request from before ECE":     {qp, cut(48), nil},
		"a QP's reserved bytes":         {qp, set(52, 1<<16), syscall.EINVAL},
		"unknown QP flags":              {qp, set(28, 1<<20), syscall.EINVAL},
		"a register that is not there":  {qp, set(28, 1<<3), syscall.EINVAL},
		"no user index":                 {qp, set(32, 0xffffff), syscall.EINVAL},
		"a user index of 25 bits":       {qp, set(32, 1<<24), syscall.EINVAL},
		"three send blocks":             {qp, set(16, 3), syscall.EINVAL},
		"too many send blocks":          {qp, set(16, 1<<16), syscall.EINVAL},
		"a stride that overflows":       {qp, set(24, 32), syscall.EINVAL},
		"rings larger than the memory":  {qp, set(16, 1<<12), syscall.EFAULT},
		"rings that are not on a block": {qp, shift(0, 16), syscall.EINVAL},
		"an SRQ's reserved word":        {srq, set(20, 1), syscall.EINVAL},
		"an SRQ's other reserved word":  {srq, set(28, 1), syscall.EINVAL},
		"no room for a MAC":             {uverbs.CmdCreateAH, func(p *uverbs.Private) { p.Response = p.Response[:8] }, syscall.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			err := makeOneOfEach(t, &familytest.Tap{Family: mlx5.New(), Before: func(cmd uverbs.Command, private *uverbs.Private) {
				if cmd == test.cmd {
					test.change(private)
				}
			}})
			assert.ErrorIs(t, err, test.want)
		})
	}
}

func TestVersion0TakesNoUserIndex(t *testing.T) {
	err := makeOneOfEach(t, &familytest.Tap{Family: mlx5.Config{CQEVersion0: true}, Before: func(cmd uverbs.Command, private *uverbs.Private) {
		if cmd == uverbs.CmdCreateQP {
			set(32, 0)(private)
		}
	}})
	assert.ErrorIs(t, err, syscall.EINVAL)
}

func TestAQueuePairWithAnSRQTakesNoReceiveRing(t *testing.T) {
	adapter := &familytest.Tap{Family: mlx5.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, true)
	adapter.Before = func(_ uverbs.Command, private *uverbs.Private) { set(24, 4)(private) }
	_, err := p.PD.CreateQP(verbs.QPConfig{SendCQ: p.Sends, RecvCQ: p.Sends, SRQ: p.SRQ})
	assert.ErrorIs(t, err, syscall.EINVAL)
}

func TestMappingsThatLinuxRefuses(t *testing.T) {
	page := os.Getpagesize()
	request := make([]byte, 32)
	set(0, 2)(&uverbs.Private{Request: request}) // one UAR
	context, err := mlx5.Config{NoBlueFlame: true}.Open(uverbs.Private{Request: request})
	require.NoError(t, err)
	for _, test := range []struct {
		command, index, size int
		want                 error
	}{
		{0, 0, page, nil},
		{3, 0, page, nil},
		{2, 0, page, syscall.EPERM},
		{0, 1, page, syscall.EINVAL},
		{0, 0, 2 * page, syscall.EINVAL},
		{9, 0, page, syscall.EINVAL},
	} {
		_, err := context.MapRegisters(uint64((test.command<<8|test.index)*page), test.size)
		require.ErrorIs(t, err, test.want, "%+v", test)
	}
}
