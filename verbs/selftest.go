package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// The limits are far beyond what a working device needs on a busy host.
const (
	selfTestSilence = 3 * time.Second
	selfTestLimit   = 15 * time.Second
)

// selfTestGlance is what a loopback gets while another has not been tried.
const selfTestGlance = 100 * time.Millisecond

var (
	errSilent = fmt.Errorf("no completion event came within %v", selfTestSilence)
	errSlow   = fmt.Errorf("the test was not over within %v", selfTestLimit)
	errIWARP  = fmt.Errorf("%w: a loopback test on iWARP", ErrNotOffered)
)

// SelfTest checks that the device and its back end move bytes correctly. Two RC
// queue pairs take a completion event, send small messages singly and in chains until
// every ring has wrapped, and write 60 KiB. That takes over 256 messages on a card and
// about 20 on Soft-RoCE, inline where the device allows. Each completion and each byte
// is checked. The test pins 120 KiB and its rings.
//
// It tries the addresses of the active ports until one can reach itself, so a VLAN that
// is down does no harm. Each gets 100 ms for its first message, and those that stayed
// silent then get 3 s each, within 15 s in all. On InfiniBand it uses a port's first
// partition with full membership, and without one gives ErrNoPort. If ctx ends, it
// waits only for the command under way, and to free what it has made.
//
// A device that fails gives ErrSelfTest. Other errors, such as ErrMemlock,
// ErrNoPort and that of ctx, say that the test could not be run. iWARP connects
// only through a connection manager, and gives ErrNotOffered.
//
// In a program that imports package ibverbs, a device that fails with our own back end
// is tested again with the vendor's provider. If that passes, it drives the device from
// then on, unless the Device has objects. Later calls of Open take it in any case.
func (d *Device) SelfTest(ctx context.Context) error {
	err := d.testBackend(ctx)
	if errors.Is(err, ErrSelfTest) {
		return d.tryBridge(ctx, err)
	}
	return err
}

func (d *Device) testBackend(ctx context.Context) error {
	bounded, cancel := context.WithTimeoutCause(ctx, selfTestLimit, errSlow)
	defer cancel()
	err := d.users.during(func() error { return d.selfTest(bounded) })
	if err == nil {
		return nil
	}
	for _, notRun := range []error{ErrClosed, ErrMemlock, ErrNoPort, errIWARP, context.Cause(ctx)} {
		if errors.Is(err, notRun) {
			return fmt.Errorf("device %s: %w", d.info.Name, err)
		}
	}
	return fmt.Errorf("%w on %s: %w", ErrSelfTest, d.info.Name, err)
}

// selfTest needs one loopback that works. Those that are silent get their full
// time only once all have had a glance.
func (d *Device) selfTest(ctx context.Context) error {
	if d.info.IWARP {
		return errIWARP
	}
	var failure, noPort error
	var silent []loopback
	settles := func(err error) bool {
		switch dead, ok := errors.AsType[deadEnd](err); {
		case ok && dead.unrouted():
			noPort = fmt.Errorf("%w: %w", ErrNoPort, err)
		case ok:
			failure = cmp.Or(failure, err)
		case errors.Is(err, ErrNoPort):
			noPort = err
		default:
			return true
		}
		return false
	}
	for route, err := range d.loopbacks() {
		if err == nil {
			err = d.testOn(ctx, route, selfTestGlance)
		}
		if _, dead := errors.AsType[deadEnd](err); dead && errors.Is(err, errSilent) {
			silent = append(silent, route)
		} else if settles(err) {
			return err
		}
	}
	for _, route := range silent {
		if err := d.testOn(ctx, route, selfTestSilence); settles(err) {
			return err
		}
	}
	return cmp.Or(failure, noPort, ErrNoPort)
}

// testOn waits for the first completion event no longer than patience.
func (d *Device) testOn(ctx context.Context, route loopback, patience time.Duration) (err error) {
	var l loop
	defer func() { err = errors.Join(err, l.close()) }()
	if err := l.build(ctx, d); err != nil {
		return err
	}
	if err := l.connect(ctx, route); err != nil {
		return err
	}
	if err := l.takeEvent(ctx, patience); err != nil {
		return fmt.Errorf("the first send: %w", err)
	}
	if err := l.wrapRings(ctx, d.IsSoftware()); err != nil {
		return fmt.Errorf("send %d: %w", l.sent, err)
	}
	if err := l.exchange(ctx, batch{op: OpWriteImmediate, count: 1, length: selfTestWrite}); err != nil {
		return fmt.Errorf("a write of %d bytes: %w", selfTestWrite, err)
	}
	return nil
}
