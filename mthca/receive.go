package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
)

// maxTavorBatch is as many receives as a doorbell can count. It writes that as 0.
const maxTavorBatch = 256

func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) {
	count, refusal := mlx.AdmitReceives(requests, q.recv.vacancies())
	if q.device.memFree {
		q.receiveMemFree(requests[:count])
	} else {
		for done := 0; done < count; done += maxTavorBatch {
			q.receiveTavor(requests[done:min(count, done+maxTavorBatch)])
		}
	}
	return count, refusal
}

// receiveMemFree rings no doorbell. The adapter reads the record when a message
// comes, and takes every WQE to be of the largest size.
func (q *qp) receiveMemFree(batch []driver.RecvRequest) {
	rq := &q.recv
	for i := range batch {
		mlx.WriteScatter(rq.wqe(rq.free)[nextSize:][:q.caps.MaxRecvSGE*unit], batch[i].Segments)
		rq.push(request{id: batch[i].ID})
	}
	if len(batch) > 0 {
		q.memory.records[recvRecord].count.Publish(rq.posted & 0xffff)
	}
}

// receiveTavor gives each WQE's size in the one before it, and the first's in the
// doorbell too.
func (q *qp) receiveTavor(batch []driver.RecvRequest) {
	rq := &q.recv
	first := rq.offset(rq.free)
	for i := range batch {
		next := rq.next(rq.free)
		next.Size, next.Flags = mlx.Big32(awaitDoorbell), mlx.Big32(flagCompletion)
		units := (nextSize + writeSegments(rq.wqe(rq.free)[nextSize:], batch[i].Segments)) / unit
		previous := rq.next(rq.latest)
		rq.push(request{id: batch[i].ID, size: uint8(awaitDoorbell | units)})
		previous.Size.Publish(awaitDoorbell | units)
		if i == 0 {
			first |= units
		}
	}
	q.device.ring(receiveDoorbell, first, uint32(q.number)<<8|uint32(len(batch)%maxTavorBatch))
}
