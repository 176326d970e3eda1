//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulatedMLX4 "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Where the provider has a setting that removes a difference, mlx5Subject uses it.
var mlx5Differences = []difference{
	{
		Reason: "We take the send registers that come with a context. The vendor offers to allocate its own, and asks for DEVX.",
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbOpen {
				vendors.Commands[0].Private = withoutIoctls(vendors.Commands[0].Private)
			}
		},
	},
	{
		Reason: "We tell the kernel the inline size that was asked for, and the vendor the one that it grants. The kernel uses neither.",
		Adjust: func(ours, _ *outcome) {
			if ours.Verb == verbCreateQP && len(ours.Commands) == 1 {
				const inline = 4
				ours.Commands[0].Sizes[inline] = ours.Values[inline]
			}
		},
	},
	{
		Reason: "We leave it to the kernel to round an SRQ up to its ring. The vendor rounds first.",
		Adjust: func(ours, _ *outcome) {
			if ours.Verb == verbCreateSRQ && len(ours.Commands) == 1 {
				ours.Commands[0].Sizes = ours.Values
			}
		},
	},
	{
		Reason: "We refuse a CQ that is too small for its pending entries. The vendor leaves that to the firmware.",
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbResizeCQ && ours.Err != nil {
				vendors.Commands = nil
			}
		},
	},
	{
		Reason: "We tell the kernel that a CQ is for timestamps. The vendor does so only by ioctl.",
		Adjust: func(ours, _ *outcome) {
			ours.Commands = slices.DeleteFunc(ours.Commands, func(c command) bool { return c.Command == uverbs.CmdExCreateCQ })
		},
	},
	{
		Reason: "We report no P_Key index. The vendor reports the low half of the word for immediate data.",
		Adjust: func(_, vendors *outcome) {
			for i := range vendors.Completions {
				vendors.Completions[i].PKeyIndex = 0
			}
		},
	},
	{
		Reason: "The vendor's interface for timestamps is not asked for the LID and service level, and reads a send as if it were a receive.",
		Adjust: eachCompletion(func(c *driver.Completion) {
			if c.Timestamp == 0 {
				return
			}
			c.SourceLID, c.ServiceLevel = 0, 0
			if c.Kind < driver.Received {
				c.HasImmediate, c.HasGRH, c.SourceQP, c.PathBits = false, false, 0, 0
				if c.Kind != driver.Read {
					c.Length = 0
				}
			}
		}),
	},
	{
		Reason: "We stop at the 1008 bytes that a WQE can count. The vendor grants 1024, whose count does not fit its six bits.",
		AvoidsInQP: func(_ uverbs.QPType, caps *uverbs.QPCaps) {
			caps.MaxInlineData = min(caps.MaxInlineData, 892)
		},
	},
}

func mlx5SRQDifferences(slots uint32) []difference {
	return []difference{
		{
			Reason:      "The vendor doubles an SRQ's ring, for on-demand paging, unless that would be beyond the adapter's limit.",
			AvoidsInSRQ: func(depth *uint32) { *depth = slots/2 + *depth%(slots/2) },
		},
		{
			Reason: "We leave out an empty segment of an SRQ's receive too. The vendor writes a count of 0, which means 2 GiB.",
			AvoidsInReceive: func(request *driver.RecvRequest) {
				request.Segments = slices.DeleteFunc(request.Segments, func(s driver.Segment) bool { return s.Length == 0 })
			},
		},
	}
}

// With this difference, each side's adapter must still find each receive as it was
// posted, and each poll must return its ID.
var mlx5SlotOrder = difference{
	Reason: "We reuse an SRQ's slots in the order of their completions, as the vendor did before rdma-core 48. " +
		"It now prefers neighbouring slots, which a card fetches faster.",
	Ignores: func(where place, offset int) bool {
		const slotInCQE = 60
		return where.Kind == ringRegion && (where.Object == srqObject || where.Object == cqObject && offset%64&^1 == slotInCQE)
	},
}

func prefersNeighbouringSlots() bool { return rdmaCore.Major() >= 48 }

func mlx5Subject(host mlx5Host) subject {
	older := mlx4Subject(emulatedMLX4.Config{}) // has the same syndromes
	s := subject{
		Provider: "mlx5", PCIVendor: 0x15b3, PCIDevice: 0x1017,
		// We leave no room in each WQE for the binding of memory windows.
		DeclaresOps: true,
		// We take no messages in CQEs, and never stall a poll.
		Env:       []string{"MLX5_SCATTER_TO_CQE=0", "MLX5_STALL_CQ_POLL=0"},
		NewFamily: func() emulator.Family { return host }, Differences: mlx5Differences,
		offer: offer{
			QPTypes: []uverbs.QPType{uverbs.QPTypeRC, uverbs.QPTypeUC, uverbs.QPTypeUD}, Ops: allOps,
			MaxSegments: 30, MaxInline: 1000, MaxRate: 24, SendErrors: older.SendErrors, RecvErrors: older.RecvErrors,
			Timestamps: true, Resizes: true, Resets: true, Cleans: true, OverfillsSends: true, OverfillsReceives: true,
		},
	}
	if host.LargeCacheLines {
		// We fill a cache line with each CQE unasked, as the kernel does with its own.
		s.Env = append(s.Env, "MLX5_CQE_SIZE=128")
	}
	if host.srqSlots > 0 {
		s.SRQs, s.Differences = true, slices.Concat(s.Differences, mlx5SRQDifferences(host.srqSlots))
		if prefersNeighbouringSlots() {
			s.Differences = append(s.Differences, mlx5SlotOrder)
		}
	}
	return s
}

// The runs without noise also show that the provider accepts the emulated adapter's
// CQEs as they are. In all of them the adapter parses the provider's descriptors.
func TestMLX5MatchesTheVendor(t *testing.T) {
	old, large := emulated.Config{CQEVersion0: true}, emulated.Config{LargeCacheLines: true}
	virtual := emulated.Config{NoBlueFlame: true}
	oldLargeVirtual := emulated.Config{CQEVersion0: true, LargeCacheLines: true, NoBlueFlame: true}
	for seed, run := range []struct {
		name       string
		host       mlx5Host
		infiniBand bool
	}{
		{"version 1", mlx5Host{srqSlots: 32}, false},
		{"version 0, InfiniBand", mlx5Host{Config: old, srqSlots: 4}, true},
		{"128-byte CQEs, no SRQ, shared registers", mlx5Host{Config: large, crowded: true}, false},
		{"version 0, 128-byte CQEs, no BlueFlame", mlx5Host{Config: oldLargeVirtual, srqSlots: 16}, false},
		{"noisy version 1, InfiniBand", mlx5Host{noisy: true, srqSlots: 8}, true},
		{"noisy version 0, no SRQ", mlx5Host{noisy: true, Config: old}, false},
		{"noisy 128-byte CQEs", mlx5Host{noisy: true, Config: large, srqSlots: 64}, false},
		{"noisy, no BlueFlame, InfiniBand", mlx5Host{noisy: true, Config: virtual, srqSlots: 2}, true},
	} {
		t.Run(run.name, func(t *testing.T) {
			s := mlx5Subject(run.host)
			s.InfiniBand = run.infiniBand
			covered := compare(t, s, uint64(seed), 12_500)
			assert.Equal(t, run.host.NoBlueFlame, covered.Bursts == 0)
			assert.Equal(t, s.SRQs, covered.SRQLaps > 2)
			assert.Positive(t, min(covered.Refusals, covered.Failures, covered.Cleaned, covered.Moved, covered.Verbs[verbReadEvent]))
		})
	}
}

func TestMLX5SlotOrderDiffersOnlyFromNewerProviders(t *testing.T) {
	s := mlx5Subject(mlx5Host{srqSlots: 32})
	s.Differences = slices.DeleteFunc(s.Differences, func(d difference) bool { return d.Reason == mlx5SlotOrder.Reason })
	if _, err := runScript(t, s, 0, 3000); prefersNeighbouringSlots() {
		assert.ErrorContains(t, err, "Object:SRQ")
	} else {
		assert.NoError(t, err)
	}
}

func TestMLX5MatchesTheVendorPastTheWrapOfItsCounters(t *testing.T) {
	s := mlx5Subject(mlx5Host{})
	s.Endures, s.MaxSegments, s.MaxInline = true, 4, 200
	covered := compare(t, s, 1, 18_000)
	assert.Greater(t, min(covered.MostSends, covered.MostReceives), 1<<16)
}
