package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func eachFamily(t *testing.T, test func(*testing.T, emulator.Family)) {
	t.Run("mlx4", func(t *testing.T) { test(t, mlx4.New()) })
	t.Run("mlx5", func(t *testing.T) { test(t, mlx5.New()) })
	t.Run("Tavor", func(t *testing.T) { test(t, mthca.NewTavor()) })
	t.Run("Arbel", func(t *testing.T) { test(t, mthca.NewArbel()) })
	t.Run("qlnxr", func(t *testing.T) { test(t, qlnxr.New()) })
}

// emulate returns a host that must hold nothing when the test ends.
func emulate(t *testing.T, family emulator.Family) *emulator.Host {
	fabric := verbstest.Keep(emulator.NewFabric(), nil)(t)
	kernel, err := fabric.AddHost(family, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, kernel.Usage(), "leaked") })
	return kernel
}

func open(t *testing.T, kernel uverbs.Kernel) *verbstest.Rig {
	return verbstest.Open(t, verbs.Host(uverbs.NewHost(kernel)))
}

func errorOf[Result any](_ Result, err error) error { return err }

// A spoilt adapter misreads its send descriptors, or raises no completion event.
type spoilt struct {
	emulator.Family
	// misread gets each descriptor with its ordinal, and drops it by returning false.
	misread func(ordinal int, send *emulator.Send) bool
	mute    bool
}

type spoiltContext struct {
	emulator.Context
	adapter spoilt
}

type spoiltQP struct {
	emulator.QP
	adapter spoilt
	sends   int
}

func (s spoilt) Open(private uverbs.Private) (emulator.Context, error) {
	context, err := s.Family.Open(private)
	return spoiltContext{context, s}, err
}

func (c spoiltContext) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	if c.adapter.mute {
		spec.Notify = func() {}
	}
	return c.Context.CreateCQ(spec, private)
}

func (c spoiltContext) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	qp, err := c.Context.CreateQP(spec, private)
	return &spoiltQP{QP: qp, adapter: c.adapter}, err
}

func (q *spoiltQP) NextSend() (emulator.Send, bool) {
	send, ok := q.QP.NextSend()
	if ok && q.adapter.misread != nil {
		ok = q.adapter.misread(q.sends, &send)
		q.sends++
	}
	return send, ok
}

// An edited kernel is an emulated one with some of its answers changed.
type edited struct {
	uverbs.Kernel
	device func(*uverbs.DeviceInfo)
	// command gets each command, and the file that would have run it.
	command func(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error
}

type editedFile struct {
	uverbs.DeviceFile
	kernel edited
}

func (e edited) Devices() ([]uverbs.DeviceInfo, error) {
	devices, err := e.Kernel.Devices()
	if e.device != nil {
		e.device(&devices[0])
	}
	return devices, err
}

func (e edited) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	file, err := e.Kernel.OpenDevice(info)
	if e.command == nil {
		return file, err
	}
	return editedFile{file, e}, err
}

func (f editedFile) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	return f.kernel.command(f.DeviceFile, cmd, request, response, private)
}
