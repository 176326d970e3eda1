package emulator

import (
	"net/netip"
	"slices"
	"time"
)

// cmMessageLifetime is how long a message of rdma_cm waits for a link that is down.
// Linux goes on for over a minute, which no test wants to wait for.
const cmMessageLifetime = 4 * time.Second

// A link is the way between two devices, in both directions.
type link struct {
	ends  [2]*device
	delay time.Duration // one way
	cut   bool

	cmMessages []cmMessage
	delivering bool
	alarm      alarm
}

// A cmMessage is a message of rdma_cm that is on its way.
type cmMessage struct {
	due, expires time.Time
	arrive, lose func()
}

func (f *Fabric) link(a, b *device) *link {
	l := f.links[[2]*device{a, b}]
	if l == nil {
		l = &link{ends: [2]*device{a, b}}
		l.alarm = alarm{fabric: f, ring: l.deliver}
		f.links[[2]*device{a, b}], f.links[[2]*device{b, a}] = l, l
	}
	return l
}

// An End names one end of a link: a host's device, by its address.
type End struct {
	Host    *Host
	Address netip.Addr
}

func (e End) device() *device { return e.Host.deviceAt(e.Address) }

// SetDelay sets how long what is sent from now on takes between two devices, each way.
func (f *Fabric) SetDelay(a, b End, delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.link(a.device(), b.device()).delay = delay
}

// SetCut cuts or restores the link between two devices. Neither is told.
func (f *Fabric) SetCut(a, b End, cut bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.link(a.device(), b.device())
	l.cut = cut
	// Whoever was retrying gets through at once, and data before a disconnect.
	for _, d := range l.ends {
		for _, q := range d.qps.entries {
			q.progress()
		}
	}
	l.deliver()
}

// passes is false for the nil link, which leads to an address that no host has.
func (l *link) passes() bool {
	return l != nil && !l.cut && !l.ends[0].host.dead && !l.ends[1].host.dead
}

// arrival is when what is sent now gets to the other end, or zero for at once.
func (l *link) arrival() time.Time {
	if l == nil || l.delay <= 0 {
		return time.Time{}
	}
	return time.Now().Add(l.delay)
}

// post sends a message, which may arrive before post returns. If it never gets
// through, lose is called instead. Either function may be nil.
func (l *link) post(arrive, lose func()) {
	l.cmMessages = append(l.cmMessages, cmMessage{l.arrival(), time.Now().Add(l.delay + cmMessageLifetime), arrive, lose})
	l.deliver()
}

func (l *link) deliver() {
	if l.delivering {
		return // this is the answer to a message, and the loop below will get to it
	}
	l.delivering = true
	defer func() { l.delivering = false }()

	for len(l.cmMessages) > 0 {
		next := l.cmMessages[0]
		at, outcome := next.due, next.arrive
		if !l.passes() {
			at, outcome = next.expires, next.lose
		}
		if l.alarm.pending(at) {
			return
		}
		l.cmMessages = slices.Delete(l.cmMessages, 0, 1)
		if outcome != nil {
			outcome()
		}
	}
}

// linkTo returns nil if no device on the same kind of link has the IP address.
func (d *device) linkTo(address gid) *link {
	if other := d.host.fabric.devices[address]; other != nil && other.port.infiniBand() == d.port.infiniBand() {
		return d.host.fabric.link(d, other)
	}
	return nil
}

func (l *link) otherEnd(d *device) *device {
	if l.ends[0] == d {
		return l.ends[1]
	}
	return l.ends[0]
}
