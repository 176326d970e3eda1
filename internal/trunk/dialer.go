package trunk

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
)

// A Dialer keeps a process's trunks of one transport. Dials whose keys are equal share them,
// so a key has all that decides where a carrier leads and how it behaves. The zero value is ready.
type Dialer[Key comparable] struct {
	mu     sync.Mutex
	groups map[Key]*group
}

// A group is the active trunks of one key.
type group struct {
	trunks    []*Trunk   // replaced, never edited
	handshake *handshake // nil unless one is under way
	nextSpare time.Time
}

// A handshake makes a trunk for all the dials that come meanwhile.
type handshake struct {
	waiters int
	alive   func() bool
	cancel  context.CancelFunc
	done    chan struct{}
	// These are set when done is closed.
	trunk *Trunk
	err   error
}

// A Request is one dial.
type Request struct {
	Options
	// Connect makes a carrier. It runs in the caller's network namespace, but
	// its context ends only when no dial is waiting for it.
	Connect func(context.Context) (Carrier, error)
	// ConnectSpare, if set, is Connect for a trunk that no dial waits for, and may outlast this one.
	ConnectSpare func(context.Context) (Carrier, error)
	Attempt      Attempt
	// Begun is what Open has left, or nil.
	Begun *Opening
	// Alive, if set, says that this dial's Connect is worth its time, and that of others that join it.
	Alive func() bool
	// Dedicated gives the stream a trunk of its own. OwnPort, which needs that, gives it the
	// carrier's source port.
	Dedicated, OwnPort bool
}

// Attempt is the part of transport.Attempt that a stream's opening needs.
type Attempt interface {
	Expecting(alive func() bool)
	Claim() error
}

// A dial is excused except while it waits for the peer, since thousands of them can queue long
// for the locks.
func excused() bool   { return true }
func unexcused() bool { return false }

// maxTries bounds the trunks that one dial loses before the server can have accepted it.
const maxTries = 3

// Dial opens a stream, on a trunk that is there if one has room.
func (d *Dialer[Key]) Dial(ctx context.Context, key Key, r Request) (s *Stream, err error) {
	for range maxTries {
		switch s, err = r.Begun.take(), nil; {
		case s != nil:
		case r.Dedicated:
			s, err = dedicatedStream(ctx, r)
		default:
			s, err = d.sharedStream(ctx, key, r)
		}
		if err == nil {
			err = s.open(ctx, r.Attempt)
		}
		if !errors.Is(err, errTrunkLost) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// connect makes a trunk that has passed its gate.
func connect(ctx context.Context, r Request, onRetire func(*Trunk)) (*Trunk, error) {
	carrier, err := r.Connect(ctx)
	if err != nil {
		return nil, err
	}
	t := newDialledTrunk(carrier, r.Options, onRetire)
	t.start()
	return t, t.prove(ctx)
}

func dedicatedStream(ctx context.Context, r Request) (*Stream, error) {
	t, err := connect(ctx, r, func(*Trunk) {})
	if err != nil {
		return nil, err
	}
	if s := t.beginStream(r); s != nil {
		return s, nil
	}
	return nil, errTrunkLost
}

func (d *Dialer[Key]) sharedStream(ctx context.Context, key Key, r Request) (*Stream, error) {
	for mayBeStale := true; ; {
		r.Attempt.Expecting(excused)
		trunks, wantsSpare := d.trunks(key)
		if wantsSpare && r.ConnectSpare != nil {
			d.addSpare(key, r)
		}
		for _, t := range trunks {
			if !t.pass(ctx, r.Attempt) {
				continue
			}
			if s := t.beginStream(r); s != nil {
				return s, nil
			}
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		h, joined := d.handshake(key, trunks, r)
		if h == nil {
			continue
		}
		switch err := d.await(ctx, key, h, joined); {
		case err == nil && !h.trunk.isActive():
			return nil, errTrunkLost
		case err == nil:
		case ctx.Err() != nil || !joined:
			return nil, err
		case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
			// The dial that it needed a claim of has ended.
		case mayBeStale: // it began before this dial, and the reason may have gone
			mayBeStale = false
		default:
			return nil, err
		}
	}
}

// trunks has the one to try first at its head.
func (d *Dialer[Key]) trunks(key Key) (trunks []*Trunk, wantsSpare bool) {
	d.mu.Lock()
	if g := d.groups[key]; g != nil {
		trunks, wantsSpare = g.trunks, g.wantsSpare()
	}
	d.mu.Unlock()
	return byLoad(trunks), wantsSpare
}

// Has reports whether there is a trunk under any key that matches.
func (d *Dialer[Key]) Has(match func(Key) bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, g := range d.groups {
		if len(g.trunks) > 0 && match(key) {
			return true
		}
	}
	return false
}

// handshake starts one, or joins the one that is under way. It returns nil if there is a
// trunk by now that has not been tried.
func (d *Dialer[Key]) handshake(key Key, tried []*Trunk, r Request) (_ *handshake, joined bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := d.group(key)
	if last := len(g.trunks) - 1; last >= 0 && !slices.Contains(tried, g.trunks[last]) {
		return nil, false
	}
	if joined = g.handshake != nil; joined {
		r.Attempt.Expecting(g.handshake.alive)
	} else {
		if r.Alive == nil {
			r.Alive = unexcused
		}
		r.Attempt.Expecting(r.Alive)
		// It is for all who wait, so no one caller's leaving may end it.
		ctx, cancel := context.WithCancel(context.Background())
		h := &handshake{alive: r.Alive, cancel: cancel, done: make(chan struct{})}
		g.handshake = h
		netns.Go(func() (err error) {
			h.trunk, err = d.connect(ctx, key, r)
			return err
		}, func(err error) { d.finish(key, h, err) })
	}
	g.handshake.waiters++
	return g.handshake, joined
}

func (d *Dialer[Key]) connect(ctx context.Context, key Key, r Request) (*Trunk, error) {
	t, err := connect(ctx, r, func(retired *Trunk) {
		d.change(key, func(g *group) {
			g.trunks = slices.DeleteFunc(slices.Clone(g.trunks), func(t *Trunk) bool { return t == retired })
		})
	})
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state == active {
		d.change(key, func(g *group) { g.trunks = append(slices.Clip(g.trunks), t) })
	}
	return t, nil
}

// Retire has every trunk hang up when it has no streams.
func (d *Dialer[Key]) Retire() {
	var all []*Trunk
	d.mu.Lock()
	for _, g := range d.groups {
		all = append(all, g.trunks...)
	}
	d.mu.Unlock()
	for _, t := range all {
		t.retireNow()
	}
}

func (d *Dialer[Key]) finish(key Key, h *handshake, err error) {
	d.change(key, func(g *group) { g.drop(h) })
	h.err = err
	close(h.done)
}

// await gives the handshake up if nobody else is waiting for it. The dial that began it stays
// to the end, since Connect may be using its attempt, and may leave it something.
func (d *Dialer[Key]) await(ctx context.Context, key Key, h *handshake, joined bool) error {
	select {
	case <-h.done:
		return h.err
	case <-ctx.Done():
	}
	d.change(key, func(g *group) {
		if h.waiters--; h.waiters == 0 {
			g.drop(h)
		}
	})
	if !joined {
		if <-h.done; h.err != nil && !errors.Is(h.err, context.Canceled) {
			return h.err
		}
	}
	return context.Cause(ctx)
}

func (g *group) drop(h *handshake) {
	if h.cancel(); g.handshake == h {
		g.handshake = nil
	}
}

// change keeps no group that is empty.
func (d *Dialer[Key]) change(key Key, edit func(*group)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := d.group(key)
	if edit(g); len(g.trunks) == 0 && g.handshake == nil {
		delete(d.groups, key)
	}
}

// group needs the lock.
func (d *Dialer[Key]) group(key Key) *group {
	if d.groups == nil {
		d.groups = map[Key]*group{}
	}
	if d.groups[key] == nil {
		d.groups[key] = new(group)
	}
	return d.groups[key]
}
