package verbs

import "sync"

// users counts the objects that depend on another, so that it outlives them.
type users struct {
	mu     sync.Mutex
	count  int
	calls  int // of during
	closed bool
}

func (u *users) add() error { return u.enter(&u.count) }
func (u *users) remove()    { u.leave(&u.count) }

// during keeps the object open while use runs.
func (u *users) during(use func() error) error {
	if err := u.enter(&u.calls); err != nil {
		return err
	}
	defer u.leave(&u.calls)
	return use()
}

func (u *users) enter(counter *int) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return ErrClosed
	}
	*counter++
	return nil
}

func (u *users) leave(counter *int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	*counter--
}

// without runs change while no object depends on this one, or else gives ErrInUse.
func (u *users) without(change func()) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.count > 0 {
		return ErrInUse
	}
	change()
	return nil
}

// close succeeds once, when there are no users, and admits none afterwards.
func (u *users) close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.closed:
		return ErrClosed
	case u.count > 0 || u.calls > 0:
		return ErrInUse
	}
	u.closed = true
	return nil
}

// parents are the objects that one object depends on.
type parents []*users

// adopt runs create as a user of all the parents, and stays one if it succeeds.
func (p parents) adopt(create func() error) error {
	for i, parent := range p {
		if err := parent.add(); err != nil {
			p[:i].leave()
			return err
		}
	}
	err := create()
	if err != nil {
		p.leave()
	}
	return err
}

func (p parents) leave() {
	for _, parent := range p {
		parent.remove()
	}
}
