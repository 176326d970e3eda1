package integration

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A rawEnd is one end of a connection, made with packages cm and verbs alone.
type rawEnd struct {
	t      *testing.T
	conn   *cm.Conn
	device *verbs.Device
	pd     *verbs.PD
	cq     *verbs.CQ
	qp     *verbs.QP
	memory *verbs.MR
	events chan verbs.Event
}

const (
	rawDepth  = 255
	rawMemory = 64 << 10
)

// closeAtEnd also checks that the order of closing, the reverse of making, works.
func closeAtEnd(t testing.TB, object interface{ Close() error }) {
	t.Cleanup(func() { require.NoError(t, object.Close()) })
}

func openManager(t *testing.T) *cm.Manager {
	manager, err := cm.Open(verbs.Host{})
	require.NoError(t, err)
	closeAtEnd(t, manager)
	return manager
}

func anyPort(host string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(host), 0) }

func listenRaw(t *testing.T, manager *cm.Manager, host string) *cm.Listener {
	l, err := manager.Listen(anyPort(host), cm.ListenOptions{})
	require.NoError(t, err)
	closeAtEnd(t, l)
	return l
}

func newRawEnd(t *testing.T, conn *cm.Conn) *rawEnd {
	t.Cleanup(func() { _ = conn.Close() })
	e := &rawEnd{t: t, conn: conn, events: make(chan verbs.Event, 8)}
	var err error
	e.device, err = conn.Device()
	require.NoError(t, err)
	e.pd, err = e.device.AllocPD()
	require.NoError(t, err)
	closeAtEnd(t, e.pd)
	e.memory, err = e.pd.Alloc(rawMemory, verbs.RemoteWrite)
	require.NoError(t, err)
	closeAtEnd(t, e.memory)
	e.cq, err = e.device.CreateCQ(2 * rawDepth)
	require.NoError(t, err)
	closeAtEnd(t, e.cq)
	e.qp, err = e.pd.CreateQP(verbs.QPConfig{
		SendCQ: e.cq, RecvCQ: e.cq, OnEvent: func(event verbs.Event) { e.events <- event },
		Capacity: verbs.Capacity{SendDepth: rawDepth, RecvDepth: rawDepth, SendSegments: 2, RecvSegments: 2, Inline: 64},
	})
	require.NoError(t, err)
	closeAtEnd(t, e.qp)
	require.NoError(t, conn.Attach(e.qp))
	return e
}

func resolveRaw(t *testing.T, manager *cm.Manager, remote netip.AddrPort) (*cm.Outgoing, *rawEnd) {
	outgoing, err := manager.Resolve(bounded(t), netip.AddrPort{}, remote, cm.PathOptions{})
	require.NoError(t, err)
	return outgoing, newRawEnd(t, &outgoing.Conn)
}

// connectRaw connects two ends, and checks the private data in both directions.
func connectRaw(t *testing.T, manager *cm.Manager, l *cm.Listener) (client, server *rawEnd) {
	ctx := bounded(t)
	outgoing, client := resolveRaw(t, manager, l.Addr())
	var reply []byte
	dialled := inBackground(func() (err error) {
		if reply, err = outgoing.Connect(ctx, noise(cm.MaxConnectData)); err != nil {
			return err
		}
		return outgoing.Establish()
	})
	incoming, err := l.Next(ctx)
	require.NoError(t, err)
	require.Equal(t, noise(cm.MaxConnectData), incoming.PrivateData())
	server = newRawEnd(t, &incoming.Conn)
	require.NoError(t, incoming.Accept(ctx, noise(cm.MaxAcceptData)))
	require.NoError(t, dialled())
	require.Equal(t, noise(cm.MaxAcceptData), reply)
	return client, server
}

func (e *rawEnd) send(requests ...verbs.SendRequest) {
	_, err := e.qp.PostSend(requests)
	require.NoError(e.t, err)
}

func (e *rawEnd) receive(id verbs.RequestID, segments ...verbs.Segment) {
	_, err := e.qp.PostRecv([]verbs.RecvRequest{{ID: id, Segments: segments}})
	require.NoError(e.t, err)
}

// completion sleeps until there is one.
func (e *rawEnd) completion() verbs.Completion { return verbstest.Next(e.t, e.cq) }
