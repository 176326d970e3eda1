package verbs

import "sync"

// users counts the objects that depend on another, so that it outlives them.
type users struct {
	mu     sync.Mutex
	count  int
	closed bool
}

func (u *users) add() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return ErrClosed
	}
	u.count++
	return nil
}

func (u *users) remove() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count--
}

// during keeps the object open while use runs.
func (u *users) during(use func() error) error {
	if err := u.add(); err != nil {
		return err
	}
	defer u.remove()
	return use()
}

// close succeeds once, when there are no users, and admits none afterwards.
func (u *users) close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.closed:
		return ErrClosed
	case u.count > 0:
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
