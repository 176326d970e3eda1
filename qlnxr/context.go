package qlnxr

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var errNoWindow = errors.New("qlnxr: the adapter seems to have no doorbell window (DPI) left, and each open " +
	"device takes one; close other RDMA programs, or enlarge the adapter's doorbell BAR")

// maxDepth keeps the firmware's 16-bit counts of requests unambiguous.
const maxDepth = 1<<15 - 1

// getContext sends GET_CONTEXT, and gives either system's reply in Linux's form.
func getContext(file uverbs.Device, info uverbs.DeviceInfo) (reply contextResponse, generic uverbs.GetContextResponse, err error) {
	if info.ABI == abiFreeBSD {
		var short freeBSDContextResponse
		generic, err = file.GetContext(uverbs.Private{Response: uverbs.Bytes(&short)})
		reply.contextLimits = short.contextLimits
		if short.DPMEnabled != 0 && !info.IWARP {
			reply.DPMFlags = offerRoCEEnhanced // Linux gave its own switch this meaning
		}
	} else {
		request := contextRequest{Flags: wantEDPMMode | wantRecovery | wantDPMSizes}
		generic, err = file.GetContext(uverbs.Private{Request: uverbs.Bytes(&request), Response: uverbs.Bytes(&reply)})
	}
	switch {
	case errors.Is(err, syscall.EINVAL): // the driver's only use for it here
		err = fmt.Errorf("%w: %w", errNoWindow, err)
	case err == nil:
		err = reply.check()
	}
	return reply, generic, err
}

// check refuses limits that would let a descriptor overrun its ring.
func (l *contextLimits) check() error {
	const most = 255
	if l.SendElements < maxSendElements || l.SendElements > most || l.RecvElements < maxSegments || l.RecvElements > most {
		return fmt.Errorf("qlnxr: the kernel wants %d elements for a send and %d for a receive; descriptors need %d and %d",
			l.SendElements, l.RecvElements, maxSendElements, maxSegments)
	}
	if l.WindowSize < maxBurst || l.WindowSize >= 1<<31 {
		return fmt.Errorf("qlnxr: the kernel offers a doorbell window of %d bytes", l.WindowSize)
	}
	return nil
}

// depthWithin returns the depth to give a queue. Even one that will stay empty
// needs a ring.
func depthWithin(queue string, asked, limit uint32) (uint32, error) {
	if limit = min(limit, maxDepth); asked > limit {
		return 0, fmt.Errorf("%w: a %s queue of %d requests; the adapter takes %d", driver.ErrInvalid, queue, asked, limit)
	}
	return max(asked, 1), nil
}
