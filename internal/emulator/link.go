package emulator

import (
	"slices"
	"time"
)

// cmMessageLifetime is how long a message of rdma_cm waits for a link that is down.
// Linux goes on for over a minute, which no test wants to wait for.
const cmMessageLifetime = 4 * time.Second

// A link is the way between two hosts, in both directions.
type link struct {
	ends  [2]*Host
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

func (f *Fabric) link(a, b *Host) *link {
	l := f.links[[2]*Host{a, b}]
	if l == nil {
		l = &link{ends: [2]*Host{a, b}}
		l.alarm = alarm{fabric: f, ring: l.deliver}
		f.links[[2]*Host{a, b}], f.links[[2]*Host{b, a}] = l, l
	}
	return l
}

// SetDelay sets how long what is sent from now on takes between two hosts, each way.
func (f *Fabric) SetDelay(a, b *Host, delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.link(a, b).delay = delay
}

// SetCut cuts or restores the link between two hosts. Neither is told.
func (f *Fabric) SetCut(a, b *Host, cut bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.link(a, b)
	l.cut = cut
	// Whoever was retrying gets through at once, and data before a disconnect.
	for _, host := range l.ends {
		for _, q := range host.qps.entries {
			q.progress()
		}
	}
	l.deliver()
}

// passes is false for the nil link, which leads to an address that no host has.
func (l *link) passes() bool {
	return l != nil && !l.cut && !l.ends[0].dead && !l.ends[1].dead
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

// linkTo returns nil if no host on the same kind of link has the IP address.
func (h *Host) linkTo(address gid) *link {
	if other := h.fabric.hosts[address]; other != nil && other.port.infiniBand() == h.port.infiniBand() {
		return h.fabric.link(h, other)
	}
	return nil
}

func (l *link) otherEnd(h *Host) *Host {
	if l.ends[0] == h {
		return l.ends[1]
	}
	return l.ends[0]
}
