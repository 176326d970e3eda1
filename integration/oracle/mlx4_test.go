//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// mlx4Differences are those that a script can show. docs/contributing/back-ends.md has the rest.
var mlx4Differences = []difference{
	{
		Reason: "We leave out an empty segment of a receive. The vendor writes a count of 0, which means 2 GiB.",
		AvoidsInReceive: func(request *driver.RecvRequest) {
			request.Segments = slices.DeleteFunc(request.Segments, func(s driver.Segment) bool { return s.Length == 0 })
		},
	},
	{
		Reason: "Of a 1024-byte slot we use the 1008 bytes that a WQE can count. The vendor's count runs into the fence bit.",
		AvoidsInQP: func(_ uverbs.QPType, caps *uverbs.QPCaps) {
			caps.MaxInlineData, caps.MaxSendSGE = min(caps.MaxInlineData, 420), min(caps.MaxSendSGE, 28)
		},
	},
	{
		Reason: "For a few inline sizes, the vendor doubles a raw packet's slot to fit a header that it never has.",
		AvoidsInQP: func(kind uverbs.QPType, caps *uverbs.QPCaps) {
			if kind == uverbs.QPTypeRawPacket {
				caps.MaxInlineData &^= 63
			}
		},
	},
	{
		Reason: "We always stamp for a chain's last WQE after the doorbell. If the chain was cut short, the vendor does so before.",
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbPostSend && ours.Err != nil {
				ours.AtDoorbells, vendors.AtDoorbells = nil, nil
			}
		},
	},
	{
		Reason: "For an XRC receive, the vendor takes the link layer and the checksum flag from whichever QP it polled last.",
		Adjust: eachCompletion(func(c *driver.Completion) {
			if c.QP == xrcReceiver {
				c.ServiceLevel, c.ChecksumOK = 0, false
			}
		}),
	},
	{
		Reason: "The vendor's interface for timestamps has no P_Key index, and reads a receive's fields out of a send too.",
		Adjust: eachCompletion(func(c *driver.Completion) {
			if c.Timestamp == 0 {
				return
			}
			c.PKeyIndex = 0
			if c.Kind < driver.Received {
				c.Immediate, c.SourceQP, c.PathBits = 0, 0, 0
				if c.Kind != driver.Read {
					c.Length = 0
				}
			}
		}),
	},
}

func mlx4Subject(config emulated.Config) subject {
	remote := []driver.Status{
		driver.BadResponse, driver.RemoteInvalidRequest, driver.RemoteAccessError, driver.RemoteOperationError,
		driver.RetriesExceeded, driver.RNRRetriesExceeded, driver.RemoteAborted, driver.BindError,
	}
	local := []driver.Status{
		driver.LocalLengthError, driver.LocalOperationError, driver.LocalProtectionError, driver.LocalAccessError,
		driver.Flushed, driver.GeneralError,
	}
	return subject{
		Provider: "mlx4", PCIVendor: 0x15b3, PCIDevice: 0x1003,
		NewFamily: func() emulator.Family { return config }, Differences: mlx4Differences,
		offer: offer{
			QPTypes: []uverbs.QPType{uverbs.QPTypeRC, uverbs.QPTypeUC, uverbs.QPTypeUD}, Ops: allOps,
			MaxSegments: 32, MaxInline: 512, SendErrors: append(remote, local...), RecvErrors: local,
			SRQs: true, Resizes: true, Resets: true, Cleans: true, OverfillsSends: true, OverfillsReceives: true,
		},
	}
}

// noisy adds what the emulated adapter lacks, and gives up its parser for that.
func noisy(s subject) subject {
	newFamily := s.NewFamily
	s.NewFamily = func() emulator.Family { return noisyMLX4{newFamily()} }
	s.QPTypes = append(s.QPTypes, uverbs.QPTypeXRCSend, uverbs.QPTypeRawPacket)
	s.Opaque, s.XRCSRQs, s.Timestamps = true, true, true
	return s
}

func onInfiniBand(s subject) subject {
	s.InfiniBand = true
	return s
}

// The first four runs also show that the provider accepts the emulated adapter's
// CQEs as they are, and that the adapter understands the provider's descriptors.
func TestMLX4MatchesTheVendor(t *testing.T) {
	t.Parallel()
	large, small := emulated.Config{}, emulated.Config{SmallCQEs: true}
	largeVirtual, smallVirtual := emulated.Config{NoBlueFlame: true}, emulated.Config{SmallCQEs: true, NoBlueFlame: true}
	for seed, run := range []struct {
		name      string
		subject   subject
		blueFlame bool
	}{
		{"64-byte CQEs, BlueFlame", mlx4Subject(large), true},
		{"32-byte CQEs, BlueFlame, InfiniBand", onInfiniBand(mlx4Subject(small)), true},
		{"64-byte CQEs, InfiniBand", onInfiniBand(mlx4Subject(largeVirtual)), false},
		{"32-byte CQEs", mlx4Subject(smallVirtual), false},
		{"noisy 64-byte CQEs, BlueFlame, InfiniBand", onInfiniBand(noisy(mlx4Subject(large))), true},
		{"noisy 32-byte CQEs, BlueFlame", noisy(mlx4Subject(small)), true},
		{"noisy 64-byte CQEs", noisy(mlx4Subject(largeVirtual)), false},
		{"noisy 32-byte CQEs, InfiniBand", onInfiniBand(noisy(mlx4Subject(smallVirtual))), false},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			covered := compare(t, run.subject, uint64(seed), 12_500)
			assert.Equal(t, run.blueFlame, covered.Bursts > 0)
			assert.Greater(t, covered.SRQLaps, 2)
			assert.Positive(t, min(covered.Refusals, covered.Failures, covered.Cleaned, covered.Moved, covered.Verbs[verbReadEvent]))
		})
	}
}

func TestMLX4DifferencesAreReal(t *testing.T) {
	t.Parallel()
	s := noisy(mlx4Subject(emulated.Config{}))
	// Chance seldom picks a size for which the vendor doubles the slot.
	differencesAreReal(t, s, difference{AvoidsInQP: func(kind uverbs.QPType, caps *uverbs.QPCaps) {
		if kind == uverbs.QPTypeRawPacket {
			caps.MaxInlineData, caps.MaxSendSGE = 104, 1
		}
	}})
}

func TestMLX4MatchesTheVendorPastTheWrapOfItsCounters(t *testing.T) {
	t.Parallel()
	s := mlx4Subject(emulated.Config{})
	s.Endures, s.MaxSegments, s.MaxInline = true, 2, 64
	covered := compare(t, s, 1, 25_000)
	assert.Greater(t, min(covered.MostSends, covered.MostReceives), 1<<16)
}
