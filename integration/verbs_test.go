package integration

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func rawPair(t *testing.T) (client, server *rawEnd) {
	needKernel(t)
	manager := openManager(t)
	return connectRaw(t, manager, listenRaw(t, manager, testbed.IPv4))
}

func openDevice(t *testing.T) *verbs.Device {
	needKernel(t)
	device, err := verbs.Host{}.Open(testbed.Device)
	require.NoError(t, err)
	return device
}

func TestKernelDiscovery(t *testing.T) {
	device := openDevice(t)
	closeAtEnd(t, device)
	devices, err := verbs.Host{}.Devices()
	require.NoError(t, err)
	assert.Equal(t, []verbs.DeviceInfo{device.Info()}, devices)
	assert.Equal(t, 1, device.Limits().Ports)
	assert.Equal(t, 32, device.Limits().Segments)
	assert.Equal(t, 32767, device.Limits().CQEntries)

	port, err := device.QueryPort(1)
	require.NoError(t, err)
	assert.Equal(t, verbs.PortInfo{Active: true, MTU: verbs.MTU4096, Ethernet: true, GlobalOnly: true}, port)

	_, err = verbs.Host{}.Open("mlx9")
	require.ErrorIs(t, err, verbs.ErrNoDevice)
	assert.ErrorContains(t, err, testbed.Device)
}

func TestKernelSendAndWrite(t *testing.T) {
	client, server := rawPair(t)
	source := client.memory.Bytes()
	copy(source, noise(rawMemory))

	server.receive(1, server.memory.Segment(0, 3), server.memory.Segment(100, 61))
	client.send(verbs.SendRequest{ID: 2, Op: verbs.OpSend, Flags: verbs.Signaled, Inline: []byte("scattered")})
	assert.Equal(t, verbs.Completion{ID: 1, QP: server.qp.Number(), Kind: verbs.Received, Length: 9}, server.completion())
	assert.Equal(t, "scattered", string(server.memory.Bytes()[:3])+string(server.memory.Bytes()[100:106]))
	assert.Equal(t, verbs.Sent, client.completion().Kind)

	server.receive(3)
	client.send(verbs.SendRequest{
		ID: 4, Op: verbs.OpWriteImmediate, Flags: verbs.Signaled, Immediate: 0x01020304, Remote: server.memory.Remote(1000),
		Segments: []verbs.Segment{client.memory.Segment(0, 10_000), client.memory.Segment(10_000, 20_000)},
	})
	assert.Equal(t, verbs.Completion{
		ID: 3, QP: server.qp.Number(), Kind: verbs.ReceivedWrite, Length: 30_000, Immediate: 0x01020304, HasImmediate: true,
	}, server.completion())
	assert.Equal(t, source[:30_000], server.memory.Bytes()[1000:31_000])
	assert.Equal(t, verbs.Written, client.completion().Kind)
}

func TestKernelWaitOnThread(t *testing.T) {
	client, server := rawPair(t)
	cq := server.cq
	require.True(t, cq.CanWaitOnThread())
	// The two ways to wait take turns, since each must leave the channel fit for the other.
	for _, wait := range slices.Repeat([]func() error{
		func() error { return cq.WaitOnThread(patience) },
		func() error { return cq.Wait(bounded(t)) },
	}, 3) {
		server.receive(1)
		require.NoError(t, cq.Arm())
		waiting := onceBlocked(wait)
		client.send(verbs.SendRequest{Op: verbs.OpSend})
		require.NoError(t, waiting())
		require.Equal(t, verbs.Received, server.completion().Kind)
	}

	require.NoError(t, cq.Arm())
	require.ErrorIs(t, waitOnThreadPastSignals(cq), os.ErrDeadlineExceeded)
	cq.Interrupt()
	require.NoError(t, cq.WaitOnThread(time.Hour))
}

func waitOnThreadPastSignals(cq *verbs.CQ) (err error) {
	for tries := 0; tries < 100 && err == nil; tries++ {
		err = cq.WaitOnThread(time.Millisecond)
	}
	return err
}

func TestKernelWriteOutsideARegionFails(t *testing.T) {
	client, server := rawPair(t)
	client.send(verbs.SendRequest{ID: 7, Op: verbs.OpWrite, Inline: []byte("ab"), Remote: server.memory.Remote(rawMemory - 1)})
	failed := client.completion()
	assert.EqualValues(t, 7, failed.ID)
	assert.Equal(t, verbs.RemoteAccessError, failed.Status)
	assert.Zero(t, server.memory.Bytes()[rawMemory-1])
}

func TestKernelInvalidRequestsAreRefused(t *testing.T) {
	client, _ := rawPair(t)
	granted := client.qp.Capacity()
	for want, request := range map[string]verbs.SendRequest{
		"unknown operation": {Op: 99},
		"unknown flags":     {Flags: 1 << 20},
		"inline bytes;":     {Inline: make([]byte, granted.Inline+1)},
		"segments;":         {Segments: make([]verbs.Segment, granted.SendSegments+1)},
		"both":              {Inline: []byte{1}, Segments: make([]verbs.Segment, 1)},
	} {
		posted, err := client.qp.PostSend([]verbs.SendRequest{{Op: verbs.OpWrite, Flags: verbs.Signaled}, request})
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.ErrorContains(t, err, want)
		assert.Equal(t, 1, posted)
		assert.Equal(t, verbs.Success, client.completion().Status)
	}

	posted, err := client.qp.PostRecv(make([]verbs.RecvRequest, granted.RecvDepth+1))
	require.ErrorIs(t, err, verbs.ErrQueueFull)
	assert.Equal(t, granted.RecvDepth, posted)
	require.ErrorIs(t, client.qp.Init(verbs.InitAttr{Port: 1}), verbs.ErrState)
}

func TestKernelObjectsCloseInOrder(t *testing.T) {
	device := openDevice(t)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	cq, err := device.CreateCQ(1)
	require.NoError(t, err)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: verbs.Capacity{SendDepth: 1, RecvDepth: 1}})
	require.NoError(t, err)
	_, err = qp.PostSend(make([]verbs.SendRequest, 1))
	require.ErrorIs(t, err, verbs.ErrState)

	hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, cq.Wait(hurried), context.DeadlineExceeded)
	waiting := inBackground(func() error { return cq.Wait(context.Background()) })

	objects := []interface{ Close() error }{qp, cq, pd, device}
	for _, object := range objects[1:] {
		require.ErrorIs(t, object.Close(), verbs.ErrInUse)
	}
	for _, object := range objects {
		require.NoError(t, object.Close())
		require.ErrorIs(t, object.Close(), verbs.ErrClosed)
	}
	require.ErrorIs(t, waiting(), verbs.ErrClosed)
	_, err = cq.Poll(make([]verbs.Completion, 1))
	require.ErrorIs(t, err, verbs.ErrClosed)
	_, err = qp.PostRecv(make([]verbs.RecvRequest, 1))
	require.ErrorIs(t, err, verbs.ErrClosed)
	_, err = pd.Alloc(1, 0)
	require.ErrorIs(t, err, verbs.ErrClosed)
}

func TestKernelReportsAnOverrunCQ(t *testing.T) {
	client, _ := rawPair(t)
	client.overrunCQ()
	require.ErrorContains(t, client.cq.Wait(bounded(t)), "overran")
}

func (e *rawEnd) overrunCQ() {
	for sent := 0; sent <= e.cq.Entries(); {
		posted, err := e.qp.PostSend([]verbs.SendRequest{{Op: verbs.OpWrite, Flags: verbs.Signaled}})
		if sent += posted; posted == 0 {
			require.ErrorIs(e.t, err, verbs.ErrQueueFull)
			time.Sleep(time.Millisecond)
		}
	}
}

func TestKernelReportsPortEvents(t *testing.T) {
	needKernel(t)
	run(t, "ip link add spare0 up type dummy")
	run(t, "rdma link add rxe1 type rxe netdev spare0")
	defer run(t, "ip link delete spare0")
	defer run(t, "rdma link delete rxe1")
	device, err := verbs.Host{}.Open("rxe1")
	require.NoError(t, err)
	defer device.Close()

	wentDown, note := context.WithCancel(t.Context())
	defer device.Watch(func(event verbs.Event) {
		if event == (verbs.Event{Type: verbs.PortDown, Port: 1}) {
			note()
		}
	})()
	run(t, "ip link set spare0 down")
	require.NoError(t, inBackground(func() error { <-wentDown.Done(); return nil })())
}
