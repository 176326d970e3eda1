// Package transports is the table of transports. Packages rconn and listener reach them
// through it alone.
package transports

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transport/quic"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/internal/transport/shm"
	"github.com/rdmaconn/rdmaconn/internal/transport/tcp"
)

// All has the fastest first, which is the order of the default list and of a listener's
// reasons. A listener binds from the last line up: TCP chooses the port if it is listed,
// and RDMA, which can start without a device, only if no other has.
var All = []transport.Transport{
	rdma.Transport{Family: rdma.RoCEAndInfiniBand},
	rdma.Transport{Family: rdma.IWARP},
	shm.Transport{},
	quic.Transport{},
	tcp.Transport{},
}

// Named returns the transports of these names, in their order. The names are known ones.
func Named[Name ~string](names []Name) []transport.Transport {
	list := make([]transport.Transport, len(names))
	for i, name := range names {
		list[i] = All[slices.IndexFunc(All, func(t transport.Transport) bool { return t.Properties().Name == string(name) })]
	}
	return list
}

// Pinned returns how many bytes the process's connections hold against RLIMIT_MEMLOCK.
func Pinned() int64 { return rdma.Pinned() }
