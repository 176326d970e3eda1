//go:build linux && (amd64 || arm64)

package ibverbs

import "github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"

// quirks are what a family's provider does unlike the others, in some version.
type quirks struct {
	// neverSolicited marks no receive as solicited.
	neverSolicited bool
	// armsAtPoll puts off arming a CQ until its next poll.
	armsAtPoll bool
	// keepsOldSegment gives a receive with no segments one of an earlier receive's.
	keepsOldSegment bool
	// ignoresInline has the adapter fetch the bytes as if they were registered.
	ignoresInline bool
	// confusesKinds takes a SEND with immediate data for a write, or the other way round.
	confusesKinds bool
}

var quirksOf = map[uverbs.DriverID]quirks{
	uverbs.DriverBNXTRE: {armsAtPoll: true, keepsOldSegment: true},
	uverbs.DriverIRDMA:  {keepsOldSegment: true, confusesKinds: true},
	uverbs.DriverMANA:   {ignoresInline: true},
	uverbs.DriverSIW:    {neverSolicited: true},
}
