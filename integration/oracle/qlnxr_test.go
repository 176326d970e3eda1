//go:build linux && amd64

package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/qlnxr"
)

// qlnxrDifferences are those that a script can show. docs/contributing/back-ends.md has the rest.
var qlnxrDifferences = []difference{
	{
		Reason: "The handle that CQEs repeat is a pointer to the provider, and a checked serial number to us.",
		Ignores: func(where place, offset int) bool {
			return where.Object == cqObject && where.Kind == ringRegion && offset%32/8 == 1
		},
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbCreateQP {
				clear(ours.Commands[0].Private[:8])
				clear(vendors.Commands[0].Private[:8])
			}
		},
	},
	{
		Reason:  "We write a recovery copy before its doorbell, so that a recovery never finds an older value.",
		Ignores: func(where place, _ int) bool { return where.AtDoorbell && where.Kind == mappedRegion },
	},
	{
		Reason: "We clear the recovery copies at a reset, so that a recovery cannot ring for descriptors that are gone.",
		Adjust: func(_, vendors *outcome) {
			if vendors.Verb == verbResetQP {
				for _, r := range vendors.Regions {
					if r.Kind == mappedRegion {
						clear(r.memory)
					}
				}
			}
		},
	},
	{
		Reason: "We ring once for a chain of receives. The provider rings for each, and ends on the same count.",
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbPostRecv && vendors.Values[0] > 1 {
				receives := int(vendors.Values[0])
				vendors.Stores = vendors.Stores[len(vendors.Stores)/receives*(receives-1):]
				vendors.AtDoorbells = vendors.AtDoorbells[len(vendors.AtDoorbells)/receives*(receives-1):]
			}
		},
	},
	{
		Reason: "A CQ's size leaves out the slot that the firmware keeps empty.",
		Adjust: func(_, vendors *outcome) {
			if vendors.Verb == verbCreateCQ {
				vendors.Values[0]--
			}
		},
	},
	{
		Reason: "We report an invalidated key and the firmware's own status, which the provider drops.",
		Adjust: func(ours, _ *outcome) {
			for i := range ours.Completions {
				wc := &ours.Completions[i]
				wc.HasInvalidated, wc.Invalidated, wc.VendorError = false, 0, 0
			}
		},
	},
	{
		Reason: "The provider gives an XRC SRQ's number as the source queue pair, which it is not.",
		Adjust: func(_, vendors *outcome) {
			for i, wc := range vendors.Completions {
				if wc.QP == xrcReceiver {
					vendors.Completions[i].SourceQP = 0
				}
			}
		},
	},
}

// A narrowedKernel is a qedr driver that knows or offers less. The provider has
// no options: it uses every kind of DPM that it is offered.
type narrowedKernel struct {
	emulator.Family
	ignoredRequests, withheldOffers byte
}

// Bits of the flags in GET_CONTEXT's request, and in its reply.
const (
	qedrWantsEDPMMode, qedrWantsRecovery, qedrWantsSizes = 1, 2, 4
	qedrOffersEDPM, qedrOffersDPM, qedrOffersEDPMMode    = 1, 2 | 4, 8
)

func (k narrowedKernel) Open(private uverbs.Private) (emulator.Context, error) {
	const offersAt = 40
	private.Request = slices.Clone(private.Request)
	private.Request[0] &^= k.ignoredRequests
	context, err := k.Family.Open(private)
	private.Response[offersAt] &^= k.withheldOffers
	return context, err
}

func qlnxrSubject(options qlnxr.Options, iwarp bool, kernel narrowedKernel) subject {
	if !options.DPM {
		kernel.withheldOffers |= qedrOffersDPM
	}
	if !options.EDPM {
		kernel.withheldOffers |= qedrOffersEDPM
	}
	s := subject{
		Options:  []driver.Option{options},
		Provider: "qedr", PCIVendor: 0x1077, PCIDevice: 0x8070, IWARP: iwarp,
		NewFamily: func() emulator.Family {
			kernel.Family = emulated.Config{IWARP: iwarp}.New()
			return kernel
		},
		Differences: qlnxrDifferences,
		offer: offer{
			QPTypes: []uverbs.QPType{uverbs.QPTypeRC},
			Ops: []driver.SendOp{
				driver.OpSend, driver.OpSendInvalidate, driver.OpWrite, driver.OpRead, driver.OpCompareSwap, driver.OpFetchAdd,
			},
			MaxSegments: 4, MaxInline: 128, KeyBits: 26,
			SendErrors: []driver.Status{
				driver.BadResponse, driver.LocalLengthError, driver.LocalOperationError, driver.LocalProtectionError,
				driver.BindError, driver.RemoteInvalidRequest, driver.RemoteAccessError, driver.RemoteOperationError,
				driver.RNRRetriesExceeded, driver.RetriesExceeded,
			},
			RecvErrors: []driver.Status{
				driver.LocalAccessError, driver.LocalLengthError, driver.LocalOperationError, driver.LocalProtectionError,
				driver.BindError, driver.RemoteInvalidRDRequest,
			},
			SRQs: true, XRCSRQs: !iwarp, Resets: !iwarp, OverfillsSends: true, FlushesUnreported: true,
		},
	}
	if !iwarp {
		s.Ops = append(s.Ops, driver.OpSendImmediate, driver.OpWriteImmediate)
	}
	if !iwarp && !options.EDPM {
		s.QPTypes = append(s.QPTypes, uverbs.QPTypeRC, uverbs.QPTypeXRCSend)
	}
	return s
}

// These runs also show that the provider accepts the emulated adapter's CQEs, and
// that the adapter understands the provider's descriptors and bursts.
func TestQLNXRMatchesTheVendor(t *testing.T) {
	t.Parallel()
	both := qlnxr.Options{DPM: true, EDPM: true}
	old := narrowedKernel{ignoredRequests: qedrWantsEDPMMode | qedrWantsRecovery | qedrWantsSizes, withheldOffers: qedrOffersEDPMMode}
	for seed, c := range []struct {
		name    string
		options qlnxr.Options
		iwarp   bool
		kernel  narrowedKernel
		verbs   int
	}{
		{name: "RoCE", verbs: 30_000},
		{name: "RoCE with DPM and EDPM", options: both, verbs: 25_000},
		{name: "RoCE with DPM and XRC", options: qlnxr.Options{DPM: true}, verbs: 15_000},
		{name: "iWARP with DPM", options: both, iwarp: true, verbs: 15_000},
		{name: "no recovery and the older EDPM", options: both, kernel: old, verbs: 15_000},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			covered := compare(t, qlnxrSubject(c.options, c.iwarp, c.kernel), uint64(seed), c.verbs)
			assert.Equal(t, c.options.DPM, covered.Bursts > 0)
			assert.Equal(t, !c.iwarp, covered.Verbs[verbResetQP] > 0)
			assert.Greater(t, covered.SRQLaps, 2)
			assert.Positive(t, min(covered.Refusals, covered.Failures, covered.Verbs[verbReadEvent]))
		})
	}
}

func TestQLNXRDifferencesAreReal(t *testing.T) {
	t.Parallel()
	differencesAreReal(t, qlnxrSubject(qlnxr.Options{}, false, narrowedKernel{}))
}

// The emulated adapter grants 128 inline bytes, and a descriptor holds twice that.
func TestQLNXRMatchesTheVendorInItsLargestDescriptors(t *testing.T) {
	t.Parallel()
	s := qlnxrSubject(qlnxr.Options{DPM: true, EDPM: true}, false, narrowedKernel{})
	s.Opaque, s.MaxInline = true, 256
	assert.Positive(t, compare(t, s, 1, 8_000).Bursts)
}

func TestQLNXRMatchesTheVendorPastTheWrapOfItsCounters(t *testing.T) {
	t.Parallel()
	s := qlnxrSubject(qlnxr.Options{DPM: true, EDPM: true}, false, narrowedKernel{})
	s.Endures = true
	covered := compare(t, s, 1, 17_000)
	assert.Greater(t, min(covered.MostSends, covered.MostReceives), 1<<16)
}
