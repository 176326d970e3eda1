package verbs

import (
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
	path, mtu, err := d.loopbackPath()
	if err != nil {
		return err
	}
	var l loop
	defer func() { err = errors.Join(err, l.close()) }()
	if err := l.build(d); err != nil {
		return err
	}
	if err := connectLoop(l.sender, l.receiver, path, mtu); err != nil {
		return err
	}
	if err := connectLoop(l.receiver, l.sender, path, mtu); err != nil {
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

// loopbackPath leads from the first active port that has an address to itself.
func (d *Device) loopbackPath() (Path, MTU, error) {
	for number := range d.limits.Ports {
		port := Port(number + 1)
		info, err := d.QueryPort(port)
		if err != nil {
			return Path{}, 0, err
		}
		if !info.Active {
			continue
		}
		if !info.Ethernet {
			return Path{Port: port, DestLID: info.LID}, info.MTU, nil
		}
		entries, err := d.GIDs(port)
		if err != nil {
			return Path{}, 0, err
		}
		if len(entries) > 0 {
			best := slices.MaxFunc(entries, func(a, b GIDEntry) int { return a.fitness() - b.fitness() })
			return Path{Port: port, Global: true, DestGID: best.GID, SourceGIDIndex: best.Index, HopLimit: 1}, info.MTU, nil
		}
	}
	return Path{}, 0, ErrNoPort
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
