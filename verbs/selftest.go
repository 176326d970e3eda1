package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// The limits are far beyond what a working device needs on a busy host.
const (
	selfTestSilence = 3 * time.Second
	selfTestLimit   = 15 * time.Second
)

var (
	errSilent = fmt.Errorf("no completion event came within %v", selfTestSilence)
	errSlow   = fmt.Errorf("the test was not over within %v", selfTestLimit)
	errIWARP  = fmt.Errorf("%w: a loopback test on iWARP", ErrNotOffered)
)

// SelfTest checks that the device and its back end move bytes correctly. Two
// queue pairs on its first active port take a completion event, send inline
// until every ring has wrapped, and write a large buffer. It gives up after 3 s of
// silence, or 15 s in all.
//
// A device that fails gives ErrSelfTest. Other errors, such as ErrMemlock,
// ErrNoPort and that of ctx, say that the test could not be run. iWARP connects
// only through a connection manager, and gives ErrNotOffered.
func (d *Device) SelfTest(ctx context.Context) error {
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

func (d *Device) selfTest(ctx context.Context) (err error) {
	if d.info.IWARP {
		return errIWARP
	}
	route, err := d.loopback()
	if err != nil {
		return err
	}
	var l loop
	defer func() { err = errors.Join(err, l.close()) }()
	if err := l.build(d); err != nil {
		return err
	}
	if err := connectLoop(l.sender, l.receiver, route); err != nil {
		return err
	}
	if err := connectLoop(l.receiver, l.sender, route); err != nil {
		return err
	}
	if err := l.takeEvent(ctx); err != nil {
		return fmt.Errorf("the first send: %w", err)
	}
	if err := l.wrapRings(ctx); err != nil {
		return fmt.Errorf("send %d: %w", l.sent, err)
	}
	if err := l.exchange(ctx, batch{op: OpWriteImmediate, count: 1, length: selfTestWrite}); err != nil {
		return fmt.Errorf("a write of %d bytes: %w", selfTestWrite, err)
	}
	return nil
}

// A loopback leads from a port to itself.
type loopback struct {
	path      Path
	mtu       MTU
	pkeyIndex uint16
}

// loopback picks the first port that can reach itself.
func (d *Device) loopback() (loopback, error) {
	why := ErrNoPort
	for number := range d.limits.Ports {
		route, err := d.loopbackOn(Port(number + 1))
		if !errors.Is(err, ErrNoPort) {
			return route, err
		}
		if err != ErrNoPort { //nolint:errorlint // bare, it adds no detail
			why = err
		}
	}
	return loopback{}, why
}

func (d *Device) loopbackOn(port Port) (loopback, error) {
	info, err := d.QueryPort(port)
	if err != nil {
		return loopback{}, err
	}
	route := loopback{path: Path{Port: port}, mtu: info.MTU}
	if !info.Active || !info.Ethernet && info.LID == 0 {
		return route, ErrNoPort
	}
	if !info.Ethernet {
		route.path.DestLID = info.LID
		if route.pkeyIndex, err = d.fullMembership(port); err != nil {
			return route, err
		}
	}
	if !info.GlobalOnly {
		return route, nil
	}
	entries, err := d.GIDs(port)
	if err != nil || len(entries) == 0 {
		return route, cmp.Or(err, ErrNoPort)
	}
	best := slices.MaxFunc(entries, func(a, b GIDEntry) int { return a.fitness() - b.fitness() })
	route.path.Global, route.path.DestGID, route.path.SourceGIDIndex, route.path.HopLimit = true, best.GID, best.Index, 1
	return route, nil
}

// fitness prefers the addresses that connections use. The link-local one comes
// from the MAC address, and the interface need not have it.
func (e GIDEntry) fitness() (score int) {
	address := netip.AddrFrom16(e.GID)
	for _, merit := range []bool{!address.IsLinkLocalUnicast(), e.RoCEv2, address.Is4In6()} {
		if score *= 2; merit {
			score++
		}
	}
	return score
}
