package integration

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A rogue is a peer that shakes hands properly, and then sends what it likes.
type rogue struct {
	*rawEnd
	victim rsocket.Hello
}

func (e *rawEnd) hello() rsocket.Hello {
	buffer := func(offset int, length uint32) rsocket.Buffer {
		place := e.memory.Remote(offset)
		return rsocket.Buffer{Address: place.Address, Key: uint32(place.Key), Length: length}
	}
	return rsocket.Hello{Credits: 16, Table: buffer(0, 2), Mappings: 1, First: buffer(4096, 4096)}
}

// dialRogue speaks as C does.
func dialRogue(t *testing.T, manager *cm.Manager, l net.Listener) rogue {
	return dialRogueOffering(t, manager, l, rsocket.Extension{})
}

func dialRogueOffering(t *testing.T, manager *cm.Manager, l net.Listener, offer rsocket.Extension) rogue {
	outgoing, end := resolveRaw(t, manager, netip.MustParseAddrPort(l.Addr().String()))
	for range rawDepth {
		end.receive(0)
	}
	hello := end.hello()
	hello.Extension = offer
	reply, err := outgoing.Connect(bounded(t), hello.Marshal())
	require.NoError(t, err)
	require.NoError(t, outgoing.Establish())
	victim, err := rsocket.ParseHello(reply)
	require.NoError(t, err)
	require.Equal(t, hello.Extended(), victim.Extended(), "the reply takes an offer, and makes none")
	return rogue{end, victim}
}

func (r rogue) write(message uint32, to rsocket.Buffer, offset uint32, payload []byte) {
	r.send(verbs.SendRequest{
		Op: verbs.OpWriteImmediate, Immediate: message, Inline: payload,
		Remote: verbs.Remote{Address: to.Address + uint64(offset), Key: verbs.RemoteKey(to.Key)},
	})
}

func (r rogue) say(message uint32) { r.write(message, r.victim.First, 0, nil) }

const grantOp = uint32(rsocket.OpGrant) << 29

func (r rogue) publish(entry uint32, address uint64, length uint32) {
	descriptor := binary.LittleEndian.AppendUint64(nil, address)
	descriptor = binary.LittleEndian.AppendUint32(append(descriptor, 0, 0, 0, 0), length)
	r.write(grantOp|16, r.victim.Table, entry*rsocket.DescriptorSize, descriptor)
}

func TestKernelRoguePeerLosesOnlyItsOwnConnection(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	bystander := softRoCE.connect(t, l.Addr().String())
	bystandersServer := softRoCE.accept(t, l)

	for cause, misbehave := range map[string]func(rogue){
		"beyond the":               func(r rogue) { r.say(1 << 20) },
		"announced 9 bytes":        func(r rogue) { r.write(9, r.victim.First, 4, []byte("x")) },
		"of no bytes":              func(r rogue) { r.say(0) },
		"in excess of the 16":      func(r rogue) { r.say(grantOp | 5000) },
		"lowered its credit limit": func(r rogue) { r.say(grantOp | 3) },
		"unknown opcode 3":         func(r rogue) { r.say(3 << 29) },
		"unknown control message":  func(r rogue) { r.say(7<<29 | 77) },
		"mapped entry 8":           func(r rogue) { r.say(uint32(rsocket.OpMap)<<29 | 8) },
		"overflows the address":    func(r rogue) { r.publish(1, math.MaxUint64-10, 100) },
		"descriptor is empty":      func(r rogue) { r.publish(1, 4096, 0) },
		"overflow the table":       func(r rogue) { r.publish(1, 4096, 100); r.publish(0, 8192, 100) },
		"flood of control": func(r rogue) {
			for range 40 {
				r.say(grantOp | 16)
			}
		},
		"without immediate": func(r rogue) { r.send(verbs.SendRequest{Op: verbs.OpSend}) },
		"SEND that may carry none": func(r rogue) {
			r.send(verbs.SendRequest{Op: verbs.OpSendImmediate, Immediate: 1, Inline: []byte("x")})
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := dialRogue(t, openManager(t), l)
			victim := softRoCE.accept(t, l)
			r.write(4, r.victim.First, 0, []byte("good"))
			misbehave(r)
			r.say(uint32(rsocket.Disconnect))

			got, err := io.ReadAll(victim)
			assert.Equal(t, "good", string(got))
			require.ErrorContains(t, requireOpError(t, err, "read", syscall.EPROTO), cause)
			require.ErrorIs(t, writeError(victim), syscall.EPROTO)
			require.ErrorIs(t, endOf(t, r.conn), cm.ErrDisconnected)
		})
	}
	write(t, bystander, []byte("unharmed"))
	requireRead(t, bystandersServer, []byte("unharmed"))
}

func TestKernelRoguePeerLosesOnlyItsOwnTrunk(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	bystander := softRoCE.connect(t, l.Addr().String())
	bystandersServer := softRoCE.accept(t, l)

	r := dialRogueOffering(t, openManager(t), l, rsocket.Extension{Version: rsocket.ExtensionVersion, SlotSize: 128})
	r.write(trunk.HeaderSize, r.victim.First, 0, bytes.Repeat([]byte{0xff}, trunk.HeaderSize)) // no frame has that type
	require.ErrorIs(t, endOf(t, r.conn), cm.ErrDisconnected)

	write(t, bystander, []byte("unharmed"))
	requireRead(t, bystandersServer, []byte("unharmed"))
}

func TestKernelRoguePeerCannotWriteAnotherWindow(t *testing.T) {
	needKernel(t)
	l, manager := softRoCE.listener(t), openManager(t)
	honest := dialRogue(t, manager, l)
	honestsServer := softRoCE.accept(t, l)
	thief := dialRogue(t, manager, l)
	thiefsServer := softRoCE.accept(t, l)

	honest.write(4, honest.victim.First, 0, []byte("mine"))
	thief.write(4, honest.victim.First, 0, []byte("evil")) // with the right key
	require.ErrorIs(t, readError(thiefsServer), syscall.ECONNRESET)
	requireRead(t, honestsServer, []byte("mine"))
}

func TestKernelRoguePeerCannotWriteAnUnmappedBuffer(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	r := dialRogue(t, openManager(t), l)
	victim := softRoCE.accept(t, l)
	m, err := victim.(*rconn.Conn).Map(0, 4)
	require.NoError(t, err)
	table := r.memory.Bytes()[rsocket.TableSize:]
	eventually(t, func() error { return new(rsocket.Targets).Add(0, table) })
	// That look may have met the device's write, and seen its end without its start.
	var targets rsocket.Targets
	require.NoError(t, targets.Add(0, table))
	buffer := targets[0].Buffer
	placeAndSay := func(text string) {
		r.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte(text), Remote: verbs.Remote{Address: buffer.Address, Key: verbs.RemoteKey(buffer.Key)}})
		r.write(1, r.victim.First, 0, []byte("!"))
	}
	placeAndSay("good")
	requireRead(t, victim, []byte("!"))
	require.NoError(t, m.Unmap())
	placeAndSay("evil")
	require.ErrorIs(t, readError(victim), syscall.ECONNRESET)
	assert.Equal(t, "good", string(m.Bytes()))
}

func TestKernelHangUpWithoutGoodbyeIsNotEOF(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	r := dialRogue(t, openManager(t), l)
	victim := softRoCE.accept(t, l)
	r.write(4, r.victim.First, 0, []byte("half"))
	requireRead(t, victim, []byte("half"))
	require.NoError(t, r.conn.Close())
	_ = requireOpError(t, readError(victim), "read", syscall.ECONNRESET)
}

func TestKernelForeignPrivateData(t *testing.T) {
	needKernel(t)
	manager := openManager(t)
	foreign := map[string][]byte{
		"version 0":  nil,
		"version 71": []byte("GET / HTTP/1.1\r\n"),
		"no credits": {1}, // short, so the kernel pads it
	}

	t.Run("in a request", func(t *testing.T) {
		l := softRoCE.listener(t)
		for _, data := range foreign {
			outgoing, _ := resolveRaw(t, manager, netip.MustParseAddrPort(l.Addr().String()))
			_, err := outgoing.Connect(bounded(t), data)
			var rejected *cm.RejectedError
			require.ErrorAs(t, err, &rejected)
			assert.Equal(t, rsocket.RefusedProtocol, rsocket.ParseRefusal(rejected.PrivateData))
		}
		client := softRoCE.connect(t, l.Addr().String())
		assert.Equal(t, client.LocalAddr(), softRoCE.accept(t, l).RemoteAddr(), "a refused peer reached Accept")
	})

	t.Run("in a reply", func(t *testing.T) {
		l, ctx := listenRaw(t, manager, testbed.IPv4), bounded(t)
		for cause, data := range foreign {
			dialled := inBackground(func() error { _, err := softRoCE.dial(ctx, "tcp", l.Addr().String()); return err })
			incoming, err := l.Next(ctx)
			require.NoError(t, err)
			newRawEnd(t, &incoming.Conn)
			require.ErrorIs(t, incoming.Accept(ctx, data), syscall.ECONNREFUSED)

			err = dialled()
			requireDialCause(t, fallback.PeerProtocol, err)
			assert.ErrorContains(t, err, cause)
		}
	})
}
