package emulator

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A route is a path, with the attributes that change along with it.
type route struct {
	dest       uverbs.QPDest
	pkeyIndex  uint16
	ackTimeout uint8
}

// hears says whether a packet of the connected peer gets here, and its answer
// back. Each packet also carries its sender's migration state.
func (q *qp) hears(from *qp) bool {
	if !q.device.port.infiniBand() {
		return true
	}
	if q.device.port.lostLIDs[from.dest.DLID%(1<<pathBits)] {
		return false
	}
	if q.migration == uverbs.MigArmed && from.migration == uverbs.MigMigrated {
		if q.alternate.dest.DLID != from.sourceLID() {
			q.file.raise(eventMigrationFailed, q.userHandle)
			return false
		}
		q.migrate()
	}
	if q.dest.DLID != from.sourceLID() || from.dest.DLID != q.sourceLID() || !q.sharesPartition(from) ||
		q.service == RC && from.device.port.lostLIDs[q.dest.DLID%(1<<pathBits)] {
		return false
	}
	if q.migration != uverbs.MigMigrated && from.migration != uverbs.MigMigrated {
		q.migration, from.migration = uverbs.MigArmed, uverbs.MigArmed
	}
	return true
}

func (q *qp) sourceLID() uint16 { return q.device.port.lid | uint16(q.dest.SrcPathBits)%(1<<pathBits) }

func (q *qp) setMigration(state uverbs.MigState) {
	if state == uverbs.MigMigrated && q.migration == uverbs.MigArmed {
		q.migrate()
	}
	q.migration = state
}

func (q *qp) migrate() {
	q.route, q.alternate, q.migration = q.alternate, route{}, uverbs.MigMigrated
	q.link, q.silentSince = q.device.linkAlong(q.dest), time.Time{}
	q.file.raise(eventPathMigrated, q.userHandle)
}

// failOver gives a queue pair that is out of retries a new start, if it can migrate.
func (q *qp) failOver() bool {
	if q.migration != uverbs.MigArmed {
		return false
	}
	q.migrate()
	q.alarm.set(time.Now())
	return true
}
