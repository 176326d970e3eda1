package resume

import (
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// placer implements trunk.Placer.
type placer struct{ *Carrier }

func (c placer) Register(size int) (trunk.Region, error) {
	memory, err := c.qp.Register(size)
	if err != nil {
		return nil, err
	}
	return region{memory, c.qp}, nil
}

func (c placer) AwaitDeregistered() { c.qp.AwaitDeregistered() }
func (c placer) Registered() int    { return c.qp.Registered() }

func (c placer) Place(p []byte, at rsocket.Buffer) int {
	if len(c.tail) > 0 {
		return 0
	}
	return c.qp.Place(p, verbs.Remote{Address: at.Address, Key: verbs.RemoteKey(at.Key)})
}

type region struct {
	qpstream.Memory
	qp qpstream.Raw
}

func (r region) Buffer() rsocket.Buffer {
	start := r.Remote(0)
	return rsocket.Buffer{Address: start.Address, Key: uint32(start.Key), Length: uint32(len(r.Bytes()))}
}

func (r region) Deregister() { r.qp.Deregister(r.Memory) }
