package cm_test

import (
	"context"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var serverAddress = netip.MustParseAddrPort("192.0.2.2:443")

// A machine is a manager on an emulated host.
type machine struct {
	*emulator.Host
	*cm.Manager
	otherDevice atomic.Bool // the host's address is on a second device now
}

func (m *machine) OpenCM() (uverbs.CMFile, error) {
	file, err := m.Host.OpenCM()
	return movedFile{file, m}, err
}

type movedFile struct {
	uverbs.CMFile
	machine *machine
}

func (f movedFile) Migrate(id uverbs.CMID, from uverbs.CMFile) error {
	return f.CMFile.Migrate(id, from.(movedFile).CMFile)
}

func (f movedFile) Command(cmd uverbs.CMCommand, request, indirect []byte) error {
	if cmd != uverbs.CMQuery || !f.machine.otherDevice.Load() {
		return f.CMFile.Command(cmd, request, indirect)
	}
	var response uverbs.CMQueryAddrResponse
	err := f.CMFile.Command(cmd, request, uverbs.Bytes(&response))
	response.IbdevIndex++
	copy(indirect, uverbs.Bytes(&response))
	return err
}

// onFabric runs a test on a fake clock.
func onFabric(t *testing.T, test func(t *testing.T, client, server *machine)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := emulator.NewFabric()
		t.Cleanup(func() { assert.NoError(t, fabric.Close()) })
		add := func(address netip.Addr) *machine {
			kernel, err := fabric.AddHost(mlx4.New(), address)
			require.NoError(t, err)
			m := &machine{Host: kernel}
			m.Manager, err = cm.Open(verbs.Host(uverbs.NewHost(m)))
			require.NoError(t, err)
			t.Cleanup(func() {
				synctest.Wait()
				assert.NoError(t, m.Close())
			})
			return m
		}
		test(t, add(serverAddress.Addr().Prev()), add(serverAddress.Addr()))
	})
}

func (m *machine) listen(t *testing.T) *cm.Listener {
	l, err := m.Listen(serverAddress, cm.ListenOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func attach(t *testing.T, conn *cm.Conn) {
	device, err := conn.Device()
	require.NoError(t, err)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	cq, err := device.CreateCQ(2)
	require.NoError(t, err)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: verbs.Capacity{SendDepth: 1, RecvDepth: 1, SendSegments: 1, RecvSegments: 1}})
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _, _ = qp.Close(), cq.Close(), pd.Close(), conn.Close() })
	require.NoError(t, conn.Attach(qp))
}

func (m *machine) request(t *testing.T) *cm.Outgoing {
	outgoing, err := m.Resolve(t.Context(), netip.AddrPort{}, serverAddress, cm.PathOptions{})
	require.NoError(t, err)
	attach(t, &outgoing.Conn)
	require.NoError(t, outgoing.Request(nil))
	return outgoing
}

// connect calls meanwhile when the dialler has had its answer.
func connect(t *testing.T, client *machine, l *cm.Listener, meanwhile func()) (*cm.Outgoing, *cm.Incoming) {
	outgoing := client.request(t)
	incoming, err := l.Next(t.Context())
	require.NoError(t, err)
	attach(t, &incoming.Conn)
	accepted := make(chan error, 1)
	go func() { accepted <- incoming.Accept(t.Context(), nil) }()
	_, err = outgoing.Reply(t.Context())
	require.NoError(t, err)
	meanwhile()
	require.NoError(t, outgoing.Establish())
	require.NoError(t, <-accepted)
	return outgoing, incoming
}

func TestHintsDoNotEndAConnection(t *testing.T) {
	for name, hint := range map[string]func(*machine){"UNREACHABLE": (*machine).MissNeighbours, "ADDR_CHANGE": (*machine).FailOver} {
		t.Run(name, func(t *testing.T) {
			onFabric(t, func(t *testing.T, client, server *machine) {
				hintBoth := func() {
					hint(client)
					hint(server)
					time.Sleep(time.Minute / 2)
				}
				outgoing, incoming := connect(t, client, server.listen(t), hintBoth)
				hintBoth()
				require.NoError(t, context.Cause(outgoing.Context()))
				require.NoError(t, context.Cause(incoming.Context()))

				require.NoError(t, incoming.Disconnect())
				<-outgoing.Context().Done()
				require.ErrorIs(t, context.Cause(outgoing.Context()), cm.ErrDisconnected)
			})
		})
	}
}

func TestUnreachableEndsARequest(t *testing.T) {
	onFabric(t, func(t *testing.T, client, server *machine) {
		server.listen(t)
		outgoing, start := client.request(t), time.Now()
		client.MissNeighbours()
		_, err := outgoing.Reply(t.Context())
		require.ErrorIs(t, err, cm.ErrUnreachable)
		assert.Zero(t, time.Since(start))
	})
}

func TestListenerEndsOnlyIfItsAddressLeavesTheDevice(t *testing.T) {
	onFabric(t, func(t *testing.T, client, server *machine) {
		l := server.listen(t)
		server.DropPrivileges()
		server.FailOver()
		time.Sleep(time.Minute)
		connect(t, client, l, func() {})

		server.RefuseCM(uverbs.CMBind, syscall.ENODEV) // for a while no device has it
		server.FailOver()
		time.Sleep(time.Minute)
		server.otherDevice.Store(true)
		server.RefuseCM(uverbs.CMBind, nil)
		_, err := l.Next(t.Context())
		require.ErrorIs(t, err, cm.ErrAddressMoved)
	})
}

func TestLowPortWithoutTheRight(t *testing.T) {
	onFabric(t, func(t *testing.T, client, server *machine) {
		server.DropPrivileges()
		_, err := server.Listen(serverAddress, cm.ListenOptions{})
		require.ErrorIs(t, err, cm.ErrLowPort)
		require.ErrorIs(t, err, syscall.EACCES)

		client.DropPrivileges()
		_, err = client.Resolve(t.Context(), netip.MustParseAddrPort("192.0.2.1:700"), serverAddress, cm.PathOptions{})
		require.ErrorIs(t, err, cm.ErrLowPort)
	})
}
