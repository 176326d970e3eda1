package verbs

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// driven is a device as one back end has opened it.
type driven struct {
	backend driver.Backend
	context driver.Context
	events  uverbs.EventFile
	// replaced stays open as long as its successor, since queries may still be running on it.
	replaced driver.Context
}

func (d *Device) drive(backend driver.Backend, options []Option) (*driven, error) {
	context, err := backend.OpenContext(d.kernel, d.found, options)
	if err != nil {
		return nil, err
	}
	events, err := context.OpenEvents()
	if err != nil {
		return nil, errors.Join(err, context.Close())
	}
	routeEvents(events, d.events)
	return &driven{backend: backend, context: context, events: events}, nil
}

func (d *driven) close() error {
	err := errors.Join(d.events.Close(), d.context.Close())
	if d.replaced != nil {
		err = errors.Join(err, d.replaced.Close())
	}
	return err
}

// needBridge has the uverbs.DeviceInfo of each device that passed its self-test only with
// the bridge. The kernel gives a new index to a device that is removed and comes back.
var needBridge sync.Map

func candidates(info uverbs.DeviceInfo) ([]driver.Backend, error) {
	backends, err := driver.Candidates(info)
	if _, needed := needBridge.Load(info); needed && secondIsBridge(backends) {
		return backends[1:], nil
	}
	return backends, err
}

func secondIsBridge(backends []driver.Backend) bool {
	return len(backends) > 1 && backends[1].Name == driver.BridgeName
}

// withSecond keeps the first failure as the cause, and only tells of the second.
func withSecond(first error, backend driver.Backend, second error) error {
	if first == nil {
		return second
	}
	return fmt.Errorf("%w; with %s: %s", first, backend.Name, second.Error())
}

// tryBridge follows a failed self-test. It returns nil if the bridge has passed and taken over.
func (d *Device) tryBridge(ctx context.Context, failure error) error {
	backends, _ := driver.Candidates(d.found)
	if !secondIsBridge(backends) || d.Backend() == driver.BridgeName {
		return failure
	}
	bridge := backends[1]
	trial, err := openWith(bridge, d.kernel, d.found, nil)
	if err == nil {
		err = errors.Join(trial.testBackend(ctx), trial.Close())
	}
	if err == nil {
		needBridge.Store(d.found, nil)
		err = d.users.during(func() error { return d.handOver(bridge) })
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("device %s: %w", d.info.Name, context.Cause(ctx))
	}
	return withSecond(failure, bridge, err)
}

func (d *Device) handOver(bridge driver.Backend) error {
	next, err := d.drive(bridge, nil)
	if err != nil {
		return err
	}
	var last *driven
	err = d.users.without(func() {
		if d.Backend() != bridge.Name { // or another test has got there first
			last = d.driven.Load()
			next.replaced = last.context
			d.driven.Store(next)
		}
	})
	if last == nil {
		return errors.Join(err, next.close())
	}
	return last.events.Close()
}
