package qpstream

import (
	"math"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// plainDialect is rsockets as librdmacm speaks it.
type plainDialect struct{ *Stream }

func (plainDialect) extension() rsocket.Extension        { return rsocket.Extension{} }
func (plainDialect) announce(length int) rsocket.Message { return rsocket.Data(length) }
func (plainDialect) recalls() bool                       { return false }

// answerLimit is none: C may have no receive posted, for as long as its program is away.
func (plainDialect) answerLimit() time.Duration { return math.MaxInt64 }

func (d plainDialect) receive(m message) error {
	switch {
	case len(m.payload) > 0:
		return strayPayload(m.length)
	case m.Op() != rsocket.OpMap:
		return d.receiveCommon(m)
	}
	if err := d.in.credits.UseCredit(); err != nil {
		return err
	}
	return d.mappings.targets.Add(m.Value(), d.memory.mappingTable)
}
