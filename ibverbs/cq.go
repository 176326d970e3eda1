//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// pollBatch is the most completions that one call of the provider takes.
const pollBatch = 64

type cq struct {
	device  *context
	lib     *library
	ibv     *ibvCQ
	channel *ibvCompChannel
	events  uverbs.ThreadFile
	quirks

	scratch            []cqScratch // one, in C's memory
	poll, arm          call
	getEvent, ackEvent call // these are the channel's reader's
}

type cqScratch struct {
	completions           [pollBatch]ibvWC
	eventCQ, eventContext uintptr
}

func (c *context) CreateCQ(request driver.CQRequest) (driver.CQ, uverbs.EventFile, error) {
	if request.Timestamps {
		return nil, nil, fmt.Errorf("%w: package ibverbs has no timestamps", driver.ErrNotOffered)
	}
	q := &cq{device: c, lib: c.lib, quirks: c.quirks}
	if err := q.create(c.ibv, request.CreateCQRequest); err != nil {
		return nil, nil, errors.Join(err, q.Destroy())
	}
	return q, q.events, nil
}

func (c *cq) create(device *ibvContext, r uverbs.CreateCQRequest) (err error) {
	lib := c.lib
	if c.scratch, err = calloc[cqScratch](lib, 1); err != nil {
		return err
	}
	if c.channel, err = create(lib, "ibv_create_comp_channel", func() *ibvCompChannel { return lib.createCompChannel(device) }); err != nil {
		return err
	}
	if c.ibv, err = create(lib, "ibv_create_cq", func() *ibvCQ { return lib.createCQ(device, r.CQE, r.UserHandle, c.channel, r.CompVector) }); err != nil {
		return err
	}
	self, scratch := addressOf(c.ibv), &c.scratch[0]
	c.poll = call{device.PollCQ, [...]uintptr{self, 0, addressOf(&scratch.completions)}}
	c.arm = call{device.ReqNotifyCQ, [3]uintptr{self}}
	c.getEvent = call{lib.getCQEvent, [...]uintptr{addressOf(c.channel), addressOf(&scratch.eventCQ), addressOf(&scratch.eventContext)}}
	c.ackEvent = call{lib.ackCQEvents, [3]uintptr{self, 1}}
	c.events, err = uverbs.WatchEvents(int(c.channel.FD), c.readEvent, staysOpen)
	return err
}

func (c *cq) Handle() uverbs.Handle { return c.ibv.Handle }
func (c *cq) Entries() int          { return int(c.ibv.CQE) }

func (c *cq) Poll(completions []driver.Completion) (count int, err error) {
	for count < len(completions) {
		wanted := min(len(completions)-count, pollBatch)
		c.poll.args[1] = uintptr(wanted)
		found := int(c.poll.run())
		if found < 0 || found > wanted {
			return count, fmt.Errorf("%w: ibv_poll_cq returned %d", driver.ErrBadCompletion, found)
		}
		for i := range found {
			next := &completions[count+i]
			if c.scratch[0].completions[i].moveTo(next); c.confusesKinds && next.HasImmediate && next.Kind >= driver.Received {
				next.Kind = driver.ReceivedEither
			}
		}
		if count += found; found < wanted {
			break
		}
	}
	return count, nil
}

// moveTo clears the source, since a provider leaves alone the fields that do not apply.
func (wc *ibvWC) moveTo(c *driver.Completion) {
	*c = driver.Completion{} // a full literal would be built on the stack, and its copy stall
	c.ID, c.Status, c.VendorError, c.QP, c.Kind, c.Length = wc.WRID, wc.Status, wc.VendorErr, wc.QPNum, wc.Opcode, wc.ByteLen
	c.SourceQP, c.SourceLID, c.PKeyIndex, c.ServiceLevel, c.PathBits = wc.SrcQP, wc.SLID, wc.PkeyIndex, wc.SL, wc.DLIDPathBits
	c.HasImmediate = wc.WCFlags&wcWithImm != 0
	c.HasInvalidated = wc.WCFlags&wcWithInvalidate != 0
	c.ChecksumOK = wc.WCFlags&wcChecksumOK != 0
	// Soft-RoCE sets this flag on every receive, but only a datagram has a sender.
	c.HasGRH = wc.WCFlags&wcWithGRH != 0 && wc.SrcQP != 0
	switch {
	case c.HasImmediate:
		c.Immediate = binary.BigEndian.Uint32(wc.ImmData[:])
	case c.HasInvalidated:
		c.Invalidated = driver.RemoteKey(binary.NativeEndian.Uint32(wc.ImmData[:]))
	}
	*wc = ibvWC{}
}

func (c *cq) Arm(solicitedOnly bool) error {
	if c.arm.args[1] = 0; solicitedOnly && !c.neverSolicited {
		c.arm.args[1] = 1
	}
	err := failure("ibv_req_notify_cq", c.arm.run(), 0)
	if c.armsAtPoll {
		c.poll.args[1] = 0
		c.poll.run()
	}
	return err
}

// EventRead has nothing to do: ibv_get_cq_event has told the provider.
func (*cq) EventRead() {}

func (c *cq) Resize(entries int) error {
	return c.lib.do("ibv_resize_cq", func() int32 { return c.lib.resizeCQ(c.ibv, int32(entries)) })
}

// Destroy also undoes a part of create.
func (c *cq) Destroy() (err error) {
	if c.events != nil {
		err = c.events.Close() // an event may be closing it, and its reader be in C still
	}
	if c.ibv != nil {
		err = errors.Join(err, c.device.destroy("ibv_destroy_cq", func() int32 { return c.lib.destroyCQ(c.ibv) }))
	}
	if c.channel != nil {
		err = errors.Join(err, c.lib.do("ibv_destroy_comp_channel", func() int32 { return c.lib.destroyCompChannel(c.channel) }))
	}
	free(c.lib, c.scratch)
	return err
}
