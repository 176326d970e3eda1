package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type cq struct {
	users
	pinner
	ring       CQ
	number     uint32
	userHandle uint64
	overran    bool
	held       []Completion // while the host is stopped
}

func (c *command) createCQ(r *uverbs.CreateCQRequest) (response uverbs.CreateCQResponse, err error) {
	if r.CQE == 0 || r.CQE > c.device.model.CQEntries || r.CompVector >= compVectors {
		return response, syscall.EINVAL
	}
	q := &cq{pinner: pinner{file: c.deviceFile}, userHandle: r.UserHandle}
	notify := func() {}
	if r.CompChannel >= 0 {
		channel, err := c.eventFile(r.CompChannel)
		if err != nil || channel == c.async {
			return response, syscall.EBADF
		}
		record := uverbs.Bytes(&uverbs.CompEvent{CQHandle: r.UserHandle})
		notify = func() { channel.add(record) }
	}
	if q.number, err = c.device.cqs.vacancy(); err != nil {
		return response, err
	}
	q.ring, err = c.context.CreateCQ(CQSpec{
		Number: q.number, Entries: r.CQE, Memory: &q.pinner, Regions: &q.pinner, Notify: notify,
	}, c.private)
	if err != nil {
		q.release()
		return response, err
	}
	c.device.cqs.entries[q.number] = q
	return uverbs.CreateCQResponse{CQHandle: c.add(q), CQE: q.ring.Entries()}, nil
}

func (c *command) createExtendedCQ(r *uverbs.ExCreateCQRequest) (response uverbs.ExCreateCQResponse, err error) {
	if r.Flags&^uverbs.CQTimestamps != 0 {
		return response, syscall.EOPNOTSUPP
	}
	response.Base, err = c.createCQ(&uverbs.CreateCQRequest{
		UserHandle: r.UserHandle, CQE: r.CQE, CompVector: r.CompVector, CompChannel: r.CompChannel,
	})
	return response, err
}

func (c *command) resizeCQ(r *uverbs.ResizeCQRequest) (response uverbs.ResizeCQResponse, _ error) {
	q, err := find[*cq](c.deviceFile, r.CQHandle)
	if err != nil || r.CQE == 0 || r.CQE > c.device.model.CQEntries {
		return response, syscall.EINVAL
	}
	resizer, ok := q.ring.(Resizer)
	if !ok {
		return response, syscall.EOPNOTSUPP
	}
	err = resizer.Resize(r.CQE, c.private)
	return uverbs.ResizeCQResponse{CQE: q.ring.Entries()}, err
}

// write reports whether the queue took the completion. Once it has overrun, it
// takes no more.
func (q *cq) write(c Completion) bool {
	if q.file.host.stopped && c.Receive {
		q.held = append(q.held, c)
	} else if !q.overran && !q.ring.Write(c) {
		q.overran = true
		q.file.raise(eventCQOverrun, q.userHandle)
	}
	return !q.overran
}

func (q *cq) destroy() {
	q.ring.Destroy()
	q.release()
	delete(q.file.device.cqs.entries, q.number)
}
