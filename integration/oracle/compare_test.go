//go:build linux && amd64

package oracle

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A subject is one back end on one kind of adapter, and the provider for it.
type subject struct {
	Options []driver.Option
	// Provider is the name of its file in /etc/libibverbs.d.
	Provider             string
	PCIVendor, PCIDevice uint16
	// Env is added to the provider's environment.
	Env []string
	// DeclaresOps has a queue pair tell the provider which operations it is for.
	DeclaresOps bool
	// NewFamily makes the adapter. Two of them must answer the same calls alike.
	NewFamily         func() emulator.Family
	InfiniBand, IWARP bool
	// NeverBursts says that a doorbell is always one store.
	NeverBursts bool

	offer
	Differences []difference
	// Tamper spoils what our back end has just done, to test the comparison.
	Tamper func(*outcome, []*region)
}

// A difference is something that we do unlike the vendor, on purpose.
type difference struct {
	Reason string
	// Ignores, if set, picks bytes of shared memory that are not compared.
	Ignores func(where place, offset int) bool
	// Adjust, if set, takes the difference out of a verb's two outcomes.
	Adjust func(ours, vendors *outcome)
	// These, if set, change a request so that the difference does not arise.
	AvoidsInQP      func(uverbs.QPType, *uverbs.QPCaps)
	AvoidsInSRQ     func(depth *uint32)
	AvoidsInPath    func(*driver.Path)
	AvoidsInSend    func(*driver.SendRequest)
	AvoidsInReceive func(*driver.RecvRequest)
}

// eachCompletion makes an Adjust that changes the completions of both sides.
func eachCompletion(change func(*driver.Completion)) func(ours, vendors *outcome) {
	return func(ours, vendors *outcome) {
		for _, completions := range [][]driver.Completion{ours.Completions, vendors.Completions} {
			for i := range completions {
				change(&completions[i])
			}
		}
	}
}

type verb string

const (
	verbOpen       verb = "open"
	verbCreateCQ   verb = "create CQ"
	verbResizeCQ   verb = "resize CQ"
	verbArm        verb = "arm"
	verbReadEvent  verb = "read event"
	verbPoll       verb = "poll"
	verbCreateSRQ  verb = "create SRQ"
	verbPostSRQ    verb = "post to SRQ"
	verbDestroySRQ verb = "destroy SRQ"
	verbCreateQP   verb = "create QP"
	verbModifyQP   verb = "modify QP"
	verbResetQP    verb = "reset QP"
	verbPostSend   verb = "post send"
	verbPostRecv   verb = "post receive"
	verbDestroyQP  verb = "destroy QP"
	verbCreateAH   verb = "create AH"
)

// An outcome is all that one side was seen to do in one verb.
type outcome struct {
	Verb verb
	Err  error // only whether there is one is compared
	// Values are the sizes and numbers of a new object, or how many were posted.
	Values      []uint32
	Completions []driver.Completion
	Commands    []command
	Stores      []store
	// AtDoorbells has the regions of the verb's object, once for each doorbell.
	AtDoorbells []*region
	// Regions are those of the verb's object, live.
	Regions []*region
}

// A store is one instruction's write to a register.
type store struct {
	Page          uint64 // its offset in the device file
	Offset, Width int
	Value         uint64 // as the processor has it
}

func (s store) continuedBy(next store) bool {
	return s.Width == 8 && next.Page == s.Page && next.Offset == s.Offset+8
}

// A side is our back end or the provider, over a kernel of its own.
type side struct {
	index  int
	kernel *fakeKernel
	device driver.Device
	pd     driver.PD
}

// The indexes of the sides.
const (
	ourSide = iota
	vendorSide
)

// A mismatch ends a comparison. It travels by panic, and no further than catch.
type mismatch string

func (m mismatch) Error() string { return string(m) }

func catch(run func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case mismatch:
			err = cause
		default:
			panic(cause)
		}
	}()
	run()
	return nil
}

// A comparison runs each verb on both sides.
type comparison struct {
	*subject
	sides  [2]*side
	verbs  int
	counts map[verb]int
	// current is the verb in progress, or the last.
	current verb
	spans   map[layout][]span
}

func newComparison(t testing.TB, s *subject) *comparison {
	c := &comparison{subject: s, counts: map[verb]int{}, spans: map[layout][]span{}}
	for i := range c.sides {
		c.sides[i] = &side{index: i, kernel: newFakeKernel(t, s)}
	}
	return c
}

func (c *comparison) open(t testing.TB) {
	provider := startProcess(t, c.sides[vendorSide].kernel)
	c.must(verbOpen, 0, func(s *side, _ *outcome) (err error) {
		if s.index == vendorSide {
			s.device, s.pd, err = openVendor(provider)
			return err
		}
		backend, err := driver.Match(s.kernel.info())
		if err != nil {
			return err
		}
		s.device, _, err = backend.Open(driver.OpenRequest{
			Info: s.kernel.info(), Kernel: s.kernel, File: uverbs.Device{DeviceFile: s.kernel}, Options: c.Options,
		})
		if err == nil {
			s.pd, err = s.device.AllocPD()
		}
		return err
	})
}

func (c *comparison) failf(format string, arguments ...any) {
	panic(mismatch(fmt.Sprintf("verb %d (%s): ", c.verbs, c.current) + fmt.Sprintf(format, arguments...)))
}

// both runs a verb on an object, or on none if the handle is zero. It compares
// the two sides and returns the vendor's outcome.
func (c *comparison) both(v verb, on uverbs.Handle, run func(*side, *outcome) error) *outcome {
	c.verbs++
	c.counts[v]++
	c.current = v
	var seen [2]*outcome
	var stores [2][]store
	for i, s := range c.sides {
		seen[i] = &outcome{Verb: v}
		s.kernel.seen, s.kernel.focus = seen[i], s.kernel.objects[on]
		seen[i].Err = run(s, seen[i])
		stores[i] = slices.Clone(seen[i].Stores)
		seen[i].Regions = slices.DeleteFunc(slices.Clone(s.kernel.regions), func(r *region) bool { return r.owner != s.kernel.focus })
	}
	ours, vendors := seen[ourSide], seen[vendorSide]
	if c.Tamper != nil {
		c.Tamper(ours, c.sides[ourSide].kernel.regions)
	}
	for _, d := range c.Differences {
		if d.Adjust != nil {
			d.Adjust(ours, vendors)
		}
	}

	if (ours.Err == nil) != (vendors.Err == nil) {
		c.failf("our error is %v, the vendor's %v", ours.Err, vendors.Err)
	}
	if !reflect.DeepEqual(ours.Commands, vendors.Commands) {
		c.failf("commands differ:\n  ours %x\nvendor %x", ours.Commands, vendors.Commands)
	}
	sameLists(c, "results", ours.Values, vendors.Values)
	sameLists(c, "completions", ours.Completions, vendors.Completions)
	c.sameMemory(c.sides[ourSide].kernel.regions, c.sides[vendorSide].kernel.regions)
	sameLists(c, "stores", ours.Stores, vendors.Stores)
	c.sameMemory(ours.AtDoorbells, vendors.AtDoorbells)

	for i, s := range c.sides {
		s.kernel.deliver(stores[i])
	}
	return vendors
}

// must is both for a verb that has no reason to fail.
func (c *comparison) must(v verb, on uverbs.Handle, run func(*side, *outcome) error) *outcome {
	result := c.both(v, on, run)
	if result.Err != nil {
		c.failf("both sides failed: %v", result.Err)
	}
	return result
}

func sameLists[T comparable](c *comparison, what string, ours, vendors []T) {
	if len(ours) != len(vendors) {
		c.failf("%s differ in number:\n  ours %+v\nvendor %+v", what, ours, vendors)
	}
	for i := range ours {
		if ours[i] != vendors[i] {
			c.failf("%s differ at %d of %d:\n  ours %#v\nvendor %#v", what, i, len(ours), ours[i], vendors[i])
		}
	}
}

func (c *comparison) sameMemory(ours, vendors []*region) {
	if len(ours) != len(vendors) {
		c.failf("we show the adapter %d regions, the vendor %d", len(ours), len(vendors))
	}
	for i, our := range ours {
		their := vendors[i]
		if our.place != their.place || len(our.memory) != len(their.memory) {
			c.failf("our %+v has %d bytes, the vendor's %+v %d", our.place, len(our.memory), their.place, len(their.memory))
		}
		if bytes.Equal(our.memory, their.memory) {
			continue
		}
		for _, s := range c.compared(layout{our.place, len(our.memory)}) {
			if !bytes.Equal(our.memory[s.start:s.end], their.memory[s.start:s.end]) {
				c.failAtFirstByte(our, their.memory, s.start)
			}
		}
	}
}

func (c *comparison) failAtFirstByte(our *region, vendors []byte, offset int) {
	for our.memory[offset] == vendors[offset] {
		offset++
	}
	start, end := offset&^63, min(offset&^63+64, len(vendors))
	c.failf("memory differs at byte %d of %+v, handle %#x; from byte %d:\n  ours %x\nvendor %x",
		offset, our.place, our.owner.handle, start, our.memory[start:end], vendors[start:end])
}

type (
	layout struct {
		place
		size int
	}
	span struct{ start, end int }
)

// compared returns the parts of a region that no difference ignores.
func (c *comparison) compared(l layout) []span {
	spans, known := c.spans[l]
	if known {
		return spans
	}
	for offset := range l.size {
		if slices.ContainsFunc(c.Differences, func(d difference) bool { return d.Ignores != nil && d.Ignores(l.place, offset) }) {
			continue
		}
		if len(spans) == 0 || spans[len(spans)-1].end != offset {
			spans = append(spans, span{start: offset})
		}
		spans[len(spans)-1].end = offset + 1
	}
	c.spans[l] = spans
	return spans
}
