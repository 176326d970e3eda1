package verbs

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An Event is something that a device reports apart from any request.
type Event struct {
	Type EventType
	// Port is set if the event concerns a port.
	Port Port
}

// EventType says what happened.
type EventType uint32

// Events of a queue pair, which go to its QPConfig.OnEvent. After each of these
// the queue pair is in the error state.
const (
	QPFatal          EventType = 1
	QPInvalidRequest EventType = 2
	QPAccessError    EventType = 3
)

// QPDrained goes to a queue pair that has an SRQ and is in the error state, once
// it has completed the last receive that it had taken.
const QPDrained EventType = 16

// Events of a queue pair that has an alternate path. Neither stops it.
const (
	// PathMigrated says that the alternate path has become the only one.
	PathMigrated EventType = 6
	// PathMigrationFailed says that the peer has moved to a path that does not
	// match this end's alternate one.
	PathMigrationFailed EventType = 7
)

// Events of a shared receive queue, which go to its SRQConfig.OnEvent.
const (
	SRQFatal        EventType = 14
	SRQLimitReached EventType = 15
)

// Events of a device or its ports, which go to those who Watch it.
const (
	DeviceFatal  EventType = 8
	PortUp       EventType = 9
	PortDown     EventType = 10
	LIDChanged   EventType = 11
	PKeysChanged EventType = 12
	GIDChanged   EventType = 18
)

// cqOverrun shows as an error from the CQ's methods.
const cqOverrun EventType = 0

var eventTexts = map[EventType]string{
	cqOverrun:           "the completion queue overran",
	QPFatal:             "the queue pair failed",
	QPInvalidRequest:    "the peer sent an invalid request",
	QPAccessError:       "the peer broke the access rights of a region",
	QPDrained:           "the queue pair has let go of its last receive",
	PathMigrated:        "the queue pair has moved to its alternate path",
	PathMigrationFailed: "the peer moved to a path other than the alternate one",
	LIDChanged:          "the port's LID changed",
	PKeysChanged:        "the port's partitions changed",
	SRQFatal:            "the shared receive queue failed",
	SRQLimitReached:     "the shared receive queue is below its limit",
	DeviceFatal:         "the device failed or was removed",
	PortUp:              "the port is up",
	PortDown:            "the port is down",
	GIDChanged:          "the port's addresses changed",
}

func (t EventType) String() string {
	if text, ok := eventTexts[t]; ok {
		return text
	}
	return fmt.Sprintf("event %d", uint32(t))
}

// Watch calls handle, from another goroutine, for events of the device and its
// ports. It must not block. A call under way may outlast stop.
func (d *Device) Watch(handle func(Event)) (stop func()) {
	name := d.events.add(handler{handle: handle, watchesDevice: true})
	return func() { d.events.remove(name) }
}

// eventRouter reads a device's events, which would otherwise pile up in the
// kernel, and passes each to those whom it concerns.
type eventRouter struct {
	// partitionVersion starts at 1, and grows whenever a port's partitions may have changed.
	partitionVersion atomic.Uint64

	mu       sync.Mutex
	handlers map[objectName]handler
	lastName objectName
}

// objectName is how the kernel refers to one of our objects in an event. Names
// are never reused, so a late event finds nobody.
type objectName uint64

type handler struct {
	handle        func(Event)
	watchesDevice bool
}

func newEventRouter() *eventRouter {
	r := &eventRouter{handlers: map[objectName]handler{}}
	r.partitionVersion.Store(1)
	return r
}

func routeEvents(file uverbs.EventFile, to *eventRouter) {
	go func() {
		var record uverbs.AsyncEvent
		for {
			// The file is closed, by us or after a DeviceFatal.
			if _, err := file.Read(uverbs.Bytes(&record)); err != nil {
				return
			}
			to.route(record)
		}
	}()
}

func (r *eventRouter) route(record uverbs.AsyncEvent) {
	event := Event{Type: EventType(record.EventType)}
	var concerned []handler

	r.mu.Lock()
	switch event.Type {
	case cqOverrun, QPFatal, QPInvalidRequest, QPAccessError, QPDrained, PathMigrated, PathMigrationFailed, SRQFatal, SRQLimitReached:
		concerned = append(concerned, r.handlers[objectName(record.Element)])
	case DeviceFatal:
		concerned = slices.Collect(maps.Values(r.handlers))
	case PortUp, PortDown, LIDChanged, PKeysChanged, GIDChanged:
		event.Port = Port(record.Element)
		r.partitionVersion.Add(1)
		for _, h := range r.handlers {
			if h.watchesDevice {
				concerned = append(concerned, h)
			}
		}
	}
	r.mu.Unlock()

	for _, h := range concerned {
		if h.handle != nil {
			h.handle(event)
		}
	}
}

func (r *eventRouter) add(h handler) objectName {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastName++
	r.handlers[r.lastName] = h
	return r.lastName
}

func (r *eventRouter) remove(name objectName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.handlers, name)
}
