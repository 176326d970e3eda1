package rdma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/kernel/nldev"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// An outage keeps a device from taking connections now, and can end by itself. A
// listener keeps its port meanwhile, so that diallers are told why.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

func isOutage(err error) bool {
	_, ok := errors.AsType[outage](err)
	return ok
}

// A healthCheck finds out whether any of a listener's devices could take a connection.
// Failed handshakes alone would not show it, since some faults let no request in.
type healthCheck struct {
	host      *Host
	stack     *stack
	namespace *netns.Namespace
	ip        netip.Addr
	family    Family
	sizes     qpstream.Sizes

	// canAlloc says that the last attempt at a connection's resources succeeded.
	canAlloc atomic.Bool

	running *task // one at a time, however long it takes

	// Only the task has these.
	own   verbs.DeviceInfo // the device of ip, unless that is a wildcard
	ports map[*verbs.Device]portStatus
}

// A portStatus is cached until the device reports a change, because to query a port
// takes the kernel's lock on all interfaces, and can write a line to its log.
type portStatus struct {
	version uint64
	memlock uint64 // the limit, which can keep the self-test from running
	passed  bool   // the self-test, which a connection can run too
	at      time.Time
	err     error
}

func (s portStatus) isCurrentAt(now portStatus) bool {
	// Some cures raise no event, such as a new route, or memory that is given back.
	const errorMemory = time.Minute
	unchanged := s.version == now.version && s.memlock == now.memlock && s.passed == now.passed
	return !s.at.IsZero() && unchanged && (s.err == nil || now.at.Sub(s.at) < errorMemory)
}

// untestable says that the self-test could not be run, which is no verdict on the device.
func untestable(err error) bool {
	return errors.Is(err, verbs.ErrMemlock) || errors.Is(err, verbs.ErrNoPort)
}

// run returns why no device will do, or nil. Unless the listener is bound already,
// it also finds the address's device anew, and tries the sizes on it.
func (c *healthCheck) run(ctx context.Context, bound bool) error {
	if c.running == nil {
		c.running = c.host.start(func() error { return c.check(bound) })
	}
	err := c.running.wait(ctx, setUpLimit)
	if c.running.isDone() {
		err, c.running = c.running.err, nil
	} else if ctx.Err() != nil {
		err = fmt.Errorf("the device is still being opened and tested: %w", err)
	}
	return err
}

func (c *healthCheck) check(bound bool) error {
	var devices []*verbs.Device
	failures := c.namespace.Do(func() (err error) {
		devices, err = c.open(bound)
		return err
	})
	maps.DeleteFunc(c.ports, func(device *verbs.Device, _ portStatus) bool { return !slices.Contains(devices, device) })
	for _, device := range devices {
		if _, known := c.ports[device]; !known && c.family != IWARP {
			c.ports[device] = portStatus{}
			c.host.selfTestOf(device, c.namespace) // all at once, which also spares their first diallers the wait
		}
	}
	for _, device := range devices {
		err := c.checkDevice(device)
		if err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// open returns the devices that requests can come through, and why others cannot.
// It opens the files while a server still has its privileges.
func (c *healthCheck) open(bound bool) (opened []*verbs.Device, failures error) {
	candidates, err := c.candidates(bound)
	if err != nil {
		return nil, err
	}
	for _, info := range candidates {
		device, err := c.stack.Device(info.Index)
		if err == nil && !bound {
			err = c.host.checkLimits(device, c.sizes)
		}
		if failures = errors.Join(failures, err); err == nil {
			opened = append(opened, device)
		}
	}
	return opened, failures
}

// candidates returns at least one device, or an error.
func (c *healthCheck) candidates(bound bool) ([]verbs.DeviceInfo, error) {
	present, err := c.host.devices()
	if err == nil {
		present, err = c.family.among(present)
	}
	if err != nil || c.ip.Unmap().IsUnspecified() {
		return present, err
	}
	if !bound || !slices.Contains(present, c.own) {
		device, err := c.stack.DeviceOf(c.ip)
		if err != nil {
			return nil, err
		}
		c.own = device.Info()
	}
	return []verbs.DeviceInfo{c.own}, c.family.require(c.own)
}

func (c *healthCheck) checkDevice(device *verbs.Device) error {
	info := device.Info()
	err := c.checkPorts(device)
	switch {
	case untestable(err):
	case err != nil:
		return err
	case info.Driver == "rxe" && nldev.HandshakesHaveFailed(info.Index):
		err = fmt.Errorf("the kernel's queue pair for handshakes on %s has failed; delete the device, and add it again", info.Name)
	case !c.canAlloc.Load():
		if err = c.trialAlloc(device); err == nil {
			c.canAlloc.Store(true)
		}
	}
	if err != nil {
		return outage{err}
	}
	return nil
}

// checkPorts returns nil if the device has passed its self-test, and has a port that is up.
func (c *healthCheck) checkPorts(device *verbs.Device) error {
	now := portStatus{
		version: c.stack.portVersion(device), memlock: c.host.Verbs.MemlockLimit(), passed: c.host.selfTests.passed(device), at: time.Now(),
	}
	if last := c.ports[device]; last.isCurrentAt(now) {
		return last.err
	}
	now.err = c.host.requireSelfTest(context.Background(), device, c.namespace)
	now.passed = now.err == nil && !device.Info().IWARP
	if now.err == nil && !hasActivePort(device) {
		now.err = fmt.Errorf("device %s: %w", device.Info().Name, verbs.ErrNoPort)
	}
	if now.err == nil || untestable(now.err) {
		c.ports[device] = now
	}
	return now.err
}

// hasActivePort gives the device the benefit of any doubt.
func hasActivePort(device *verbs.Device) bool {
	for port := range verbs.Port(device.Limits().Ports) {
		if state, err := device.QueryPort(port + 1); err != nil || state.Active {
			return true
		}
	}
	return false
}

// trialAlloc makes and frees what a connection needs. The footprint includes the
// rings, so the memory goes before the queue pair comes.
func (c *healthCheck) trialAlloc(device *verbs.Device) error {
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	defer pd.Close()
	region, err := pd.Alloc(c.family.footprint(c.sizes), 0)
	if err != nil {
		return err
	}
	_ = region.Close() // it was never used
	cq, err := device.CreateCQ(1)
	if err != nil {
		return err
	}
	defer cq.Close()
	capacity := qpstream.Sizes{}.Capacity()
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: capacity, AcceptLessInline: true})
	if err != nil {
		return err
	}
	return qp.Close()
}
