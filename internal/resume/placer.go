package resume

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// placer implements trunk.Placer.
type placer struct{ *Carrier }

func (placer) Alloc(size int) []byte { return qpstream.NewMappable(size) }

// Register gives no key before the peer's switch, since bytes for us to copy may still be on TCP.
func (c placer) Register(bytes []byte) (trunk.Region, error) {
	c.mu.Lock()
	qp, generation, early := c.qp, c.generation, c.phase.in == switching
	if c.mu.Unlock(); early {
		return nil, trunk.ErrNoKey
	}
	memory, err := qp.Register(bytes)
	switch {
	case err == nil:
		return region{memory, qp, generation}, nil
	case c.options == nil || errors.Is(err, verbs.ErrMemlock):
		return nil, err
	}
	return nil, trunk.ErrNoKey
}

// AwaitDeregistered need not ask the earlier QPs, which have been stopped.
func (c placer) AwaitDeregistered() {
	c.mu.Lock()
	qp := c.qp
	c.mu.Unlock()
	qp.AwaitDeregistered()
}

func (c placer) Registered() int { return c.qp.Registered() }

// Place does not let the peer's device overtake a frame that the peer's library has yet to copy.
func (c placer) Place(header, body []byte, at trunk.Key) bool {
	if at.Generation != c.generation || c.phase.out != onQP {
		c.Send(header, body)
		c.copied = c.written
		return true
	}
	if c.copied > c.base+c.qp.Taken() {
		c.qp.AskTaken(c.copied - c.base)
		return false
	}
	remote := verbs.Remote{Address: at.Address, Key: verbs.RemoteKey(at.Key)}
	if len(c.backlog) > 0 || !c.qp.Place(header, body, remote) {
		return false
	}
	frame := span{c.written, c.written + socket.Position(len(header)+len(body))}
	if c.written = frame.to; c.options != nil {
		c.offsets.place(frame, c.base+c.qp.Taken())
	}
	return true
}

type region struct {
	memory     qpstream.Memory
	qp         qpstream.Raw
	generation trunk.Generation
}

func (r region) Key() trunk.Key {
	start := r.memory.Remote(0)
	return trunk.Key{Buffer: rsocket.Buffer{Address: start.Address, Key: uint32(start.Key)}, Generation: r.generation}
}

func (r region) Pinned() bool { return r.qp.Working() }
func (r region) Deregister()  { r.qp.Deregister(r.memory) }
