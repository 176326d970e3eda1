//go:build linux && amd64

package oracle

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func withoutEmpty(segments []driver.Segment) []driver.Segment {
	return slices.DeleteFunc(segments, func(s driver.Segment) bool { return s.Length == 0 })
}

var mthcaDifferences = []difference{
	{
		Reason:          "We leave out an empty segment. The vendor writes a count of 0, which means 2 GiB.",
		AvoidsInReceive: func(request *driver.RecvRequest) { request.Segments = withoutEmpty(request.Segments) },
		AvoidsInSend:    func(request *driver.SendRequest) { request.Segments = withoutEmpty(request.Segments) },
	},
	{
		Reason: "The vendor keeps an SRQ's free list in a word of each slot that the adapter ignores. We keep it where no store to the ring can spoil it.",
		Ignores: func(where place, offset int) bool {
			return where.Object == srqObject && where.Kind == ringRegion && offset%64/4 == 3
		},
	},
	{
		Reason:       "Like the kernel, we turn a static rate into the adapter's code for it. The vendor writes InfiniBand's code, which means another rate.",
		AvoidsInPath: func(path *driver.Path) { path.StaticRate = 0 },
	},
	{
		Reason: "We refuse a CQ too small for its pending entries before any command. The vendor leaves that to the firmware.",
		Adjust: func(ours, vendors *outcome) {
			if ours.Verb == verbResizeCQ && ours.Err != nil {
				vendors.Commands = nil
			}
		},
	},
	{
		Reason: "A message with immediate data has no P_Key index. The vendor reports half of that data as one.",
		Adjust: eachCompletion(func(c *driver.Completion) {
			if c.HasImmediate {
				c.PKeyIndex = 0
			}
		}),
	},
}

var arbelDifference = difference{
	Reason: "Like the kernel, we link receives with the size that was granted. The vendor uses the size that was asked for, yet lets a request fill the slot.",
	AvoidsInQP: func(_ uverbs.QPType, caps *uverbs.QPCaps) {
		for _, granted := range []uint32{3, 7, 15, 27} {
			if caps.MaxRecvSGE <= granted {
				caps.MaxRecvSGE = granted
				return
			}
		}
	},
}

var tavorDifference = difference{
	Reason: "A datagram holds the address of its vector, which is not the same in two processes. Each is checked and made an offset.",
	Adjust: func(ours, vendors *outcome) {
		if ours.Verb == verbPostSend {
			for _, r := range slices.Concat(ours.Regions, ours.AtDoorbells, vendors.Regions, vendors.AtDoorbells) {
				makeVectorsRelative(r)
			}
		}
	},
}

func makeVectorsRelative(r *region) {
	be := binary.BigEndian
	for line := range slices.Chunk(r.memory, 64) {
		if key, address := be.Uint32(line[20:]), be.Uint64(line[24:]); key < 2*firstKey && address >= pageSize {
			if page := r.owner.kernel.registered[key]; page != nil && address-page.HcaVA < page.Length {
				be.PutUint64(line[24:], address-page.HcaVA)
			}
		}
	}
}

func mthcaSubject(newFamily func() emulator.Family, device uint16, own difference) subject {
	local := []driver.Status{
		driver.LocalLengthError, driver.LocalOperationError, driver.LocalProtectionError, driver.LocalAccessError, driver.GeneralError,
	}
	remote := []driver.Status{
		driver.BadResponse, driver.RemoteInvalidRequest, driver.RemoteAccessError, driver.RemoteOperationError,
		driver.RetriesExceeded, driver.RNRRetriesExceeded, driver.RemoteAborted, driver.BindError, driver.Flushed,
	}
	return subject{
		Provider: "mthca", PCIVendor: 0x15b3, PCIDevice: device, InfiniBand: true, NeverBursts: true,
		NewFamily: newFamily, Differences: append(slices.Clone(mthcaDifferences), own),
		offer: offer{
			QPTypes:    []uverbs.QPType{uverbs.QPTypeRC, uverbs.QPTypeUC, uverbs.QPTypeUD},
			Ops:        slices.DeleteFunc(slices.Clone(allOps), func(op driver.SendOp) bool { return op == driver.OpSendInvalidate }),
			SendErrors: append(remote, local...), RecvErrors: local,
			SRQs: true, Resizes: true, Resets: true, Cleans: true, OverfillsSends: true, OverfillsReceives: true,
		},
	}
}

func tavorSubject() subject {
	s := mthcaSubject(emulated.NewTavor, 0x5a44, tavorDifference)
	s.MaxSegments, s.MaxInline = 31, 940
	return s
}

func arbelSubject() subject {
	s := mthcaSubject(emulated.NewArbel, 0x6282, arbelDifference)
	s.MaxSegments, s.MaxInline = 27, 428
	return s
}

func onEachMTHCA(t *testing.T, test func(t *testing.T, s subject, memFree bool)) {
	t.Run("Tavor", func(t *testing.T) { test(t, tavorSubject(), false) })
	t.Run("Arbel", func(t *testing.T) { test(t, arbelSubject(), true) })
}

// The runs without noise also show that the provider accepts the emulated adapters'
// CQEs as they are, and that the adapters understand the provider's descriptors.
func TestMTHCAMatchesTheVendor(t *testing.T) {
	onEachMTHCA(t, func(t *testing.T, plain subject, _ bool) {
		noisy := plain
		noisy.NewFamily = func() emulator.Family { return noisyMTHCA{plain.NewFamily()} }
		verbs := 12_500 // with the tests below, that is over 100,000 for the family
		if os.Getenv("RCONN_FULL") == "1" {
			verbs = 50_000
		}
		for seed, s := range []subject{plain, noisy} {
			covered := compare(t, s, uint64(seed), verbs)
			assert.Greater(t, covered.SRQLaps, 2)
			assert.Positive(t, min(covered.Refusals, covered.Failures, covered.Cleaned, covered.Moved, covered.Verbs[verbReadEvent]))
		}
	})
}

func TestMTHCAMatchesTheVendorPastTheWrapOfItsCounters(t *testing.T) {
	onEachMTHCA(t, func(t *testing.T, s subject, _ bool) {
		s.Endures, s.MaxSegments, s.MaxInline = true, 2, 64
		covered := compare(t, s, 1, 25_000)
		assert.Greater(t, min(covered.MostSends, covered.MostReceives), 1<<16)
	})
}

func TestMTHCAMatchesTheVendorBeyondOneDoorbell(t *testing.T) {
	onEachMTHCA(t, func(t *testing.T, s subject, memFree bool) {
		s.LongChains, s.MaxSegments, s.MaxInline = true, 1, 16
		split := map[verb]bool{}
		s.Tamper = func(seen *outcome, _ []*region) { // only looks
			if len(seen.Stores) > 1 {
				split[seen.Verb] = true
			}
		}
		compare(t, s, 1, 2000)
		assert.Equal(t, memFree, split[verbPostSend])
		assert.Equal(t, !memFree, split[verbPostRecv])
		assert.Equal(t, !memFree, split[verbPostSRQ])
	})
}

// linksWrite knows a slot whose link leads to a write.
func linksWrite(line []byte) bool {
	return line[3]&0x3f == 0x08 && line[7]&0x3f != 0 && line[11]&1 != 0
}

func spoilLink(change func(line []byte)) func(posting) bool {
	return func(p posting) bool {
		_, line, found := p.changedLine(linksWrite)
		if found {
			change(line)
		}
		return found
	}
}

func TestComparisonCatchesInMTHCA(t *testing.T) {
	onEachMTHCA(t, func(t *testing.T, s subject, memFree bool) {
		faults := []fault{
			{"a wrong doorbell-dependent bit", "memory differs", spoilLink(func(line []byte) { line[7] ^= 0x80 })},
			{"a wrong fence bit", "memory differs", spoilLink(func(line []byte) { line[7] ^= 0x40 })},
			{"a wrong size in a link", "memory differs", spoilLink(func(line []byte) { line[7]++ })},
			{"a swapped byte order in a link", "memory differs", spoilLink(func(line []byte) { slices.Reverse(line[:4]) })},
			{"a wrong fence in a doorbell", "stores differ", func(p posting) bool {
				p.Stores[0].Value ^= 0x20 << 24
				return true
			}},
		}
		if memFree {
			faults = append(faults, fault{"a record that lags behind its doorbell", "AtDoorbell:true", func(p posting) bool {
				p.AtDoorbells[1].memory[3]--
				return true
			}})
		}
		catches(t, s, faults)
	})
}

func TestComparisonCatchesAKeptCQEInMTHCA(t *testing.T) {
	onEachMTHCA(t, func(t *testing.T, s subject, _ bool) {
		s.Tamper = func(seen *outcome, _ []*region) {
			if seen.Verb == verbPoll && len(seen.Completions) > 0 {
				const ownerOfTheFirst = 31
				seen.Regions[0].memory[ownerOfTheFirst] = 0
			}
		}
		_, err := runScript(t, s, 1, 1000)
		assert.ErrorContains(t, err, "(poll): memory differs at byte 31")
	})
}
