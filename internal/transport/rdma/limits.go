package rdma

import (
	"errors"
	"sort"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// checkLimits returns a *qpstream.LimitError if the device can never give a stream
// these sizes. Any other trouble is left for a connection to meet and report.
//
// It goes by trial, because devices state no inline limit, and most refuse queues
// that are shallower than they state.
func (h *Host) checkLimits(device *verbs.Device, sizes qpstream.Sizes) error {
	if sizes == (qpstream.Sizes{}) {
		return nil
	}
	pd, err := device.AllocPD()
	if err != nil {
		return nil //nolint:nilerr // it says nothing of limits
	}
	defer pd.Close()
	if err := h.checkBuffers(pd, sizes); err != nil {
		return err
	}
	cq, err := device.CreateCQ(1)
	if err != nil {
		return nil //nolint:nilerr // nor does this
	}
	defer cq.Close()
	family := familyOf(device.Info())
	return checkQueues(device, sizes, func(capacity verbs.Capacity) bool {
		completions := (capacity.SendDepth + capacity.RecvDepth) * family.requests()
		capacity.SendDepth = family.sendDepth(capacity)
		qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: capacity})
		if err == nil {
			_ = qp.Close() // it was never used
		}
		return errors.Is(err, verbs.ErrInvalid) || completions > device.Limits().CQEntries
	})
}

// checkQueues adds one option after another, since each can lower the next one's limit.
func checkQueues(device *verbs.Device, sizes qpstream.Sizes, refuses func(verbs.Capacity) bool) error {
	trial := qpstream.Sizes{}.Capacity()
	trial.Inline = 0
	for _, option := range []struct {
		name  string
		value int
		field *int
	}{
		{"SendDepth", sizes.SendDepth, &trial.SendDepth},
		{"ReceiveDepth", sizes.ReceiveDepth, &trial.RecvDepth},
		{"InlineSize", sizes.InlineSize, &trial.Inline},
	} {
		refusesValue := func(value int) bool {
			*option.field = value
			return refuses(trial)
		}
		if option.value != 0 && refusesValue(option.value) {
			limit := sort.Search(option.value, func(below int) bool { return refusesValue(below + 1) })
			return &qpstream.LimitError{Option: option.name, Value: option.value, Limit: limit, Of: device.Info().Name}
		}
	}
	return nil
}

func (h *Host) checkBuffers(pd *verbs.PD, sizes qpstream.Sizes) error {
	total, limit := sizes.SendBuffer+sizes.ReceiveBuffer, h.Verbs.MemlockLimit()
	if uint64(total) < limit || total == 0 {
		return nil
	}
	// With CAP_IPC_LOCK the limit does not hold.
	region, err := pd.Alloc(total, 0)
	if err == nil {
		_ = region.Close() // it was never used
	} else if errors.Is(err, verbs.ErrMemlock) {
		return &qpstream.LimitError{Option: "SendBuffer plus ReceiveBuffer", Value: total, Limit: int(limit), Of: "locked memory (ulimit -l)"}
	}
	return nil
}
