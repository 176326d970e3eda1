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
	// directions begin at the ends.
	directions [2]direction

	cmMessages []cmMessage
	delivering bool
	alarm      alarm
}

// A cmMessage is a message of rdma_cm that is on its way.
type cmMessage struct {
	from         *device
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
	for i := range l.directions {
		d := &l.directions[i]
		d.Loss = Loss{All: cut, Above: d.Above}
	}
	l.retry()
}

// retry lets whoever was retrying through at once, and data before a disconnect.
func (l *link) retry() {
	for _, d := range l.ends {
		for _, q := range d.qps.entries {
			q.progress()
		}
	}
	l.deliver()
}

func (l *link) from(d *device) *direction { return &l.directions[slices.Index(l.ends[:], d)] }

// passes says whether an end's small packets get through. It is false for the nil link, which
// leads to an address that no host has.
func (l *link) passes(from *device) bool {
	return l != nil && !l.from(from).All && l.ends[0].onFabric() && l.ends[1].onFabric()
}

// reaches is passes, for the packets to an end.
func (l *link) reaches(to *device) bool { return l != nil && l.passes(l.otherEnd(to)) }

// arrival is when what is sent now gets to the other end, or zero for at once.
func (l *link) arrival() time.Time {
	if l == nil || l.delay <= 0 {
		return time.Time{}
	}
	return time.Now().Add(l.delay)
}

// post sends a message, which may arrive before post returns. If it never gets
// through, lose is called instead. Either function may be nil.
func (l *link) post(from *device, arrive, lose func()) {
	l.cmMessages = append(l.cmMessages, cmMessage{from, l.arrival(), time.Now().Add(l.delay + cmMessageLifetime), arrive, lose})
	l.deliver()
}

func (l *link) deliver() {
	if l.delivering {
		return // this is the answer to a message, and the loop below will get to it
	}
	l.delivering = true
	defer func() { l.delivering = false }()

	for l.deliverFrom(l.ends[0]) || l.deliverFrom(l.ends[1]) {
		continue
	}
}

// deliverFrom reports whether an end's oldest message was due.
func (l *link) deliverFrom(d *device) bool {
	oldest := slices.IndexFunc(l.cmMessages, func(m cmMessage) bool { return m.from == d })
	if oldest < 0 {
		return false
	}
	next := l.cmMessages[oldest]
	at, outcome := next.due, next.arrive
	if !l.passes(d) {
		at, outcome = next.expires, next.lose
	}
	if l.alarm.pending(at) {
		return false
	}
	if l.cmMessages = slices.Delete(l.cmMessages, oldest, oldest+1); outcome != nil {
		outcome()
	}
	return true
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
