package trunk

import (
	"context"
	"slices"
)

// A Gate decides whether a trunk may take new streams. Its two ends talk in notes, which
// are frames of the trunk's own.
type Gate interface {
	// Bind comes first. Send takes the lock, and a note of 1 to maxNote bytes.
	Bind(send func(note []byte))
	// Receive needs the lock, and must not keep the note. Its error ends the trunk.
	Receive(note []byte) error
	// Close says that the trunk has ended. It needs the lock.
	Close()
}

// A DiallerGate is the dialler's end. Its methods may block, and must not have the lock.
type DiallerGate interface {
	Gate
	// Prove precedes the trunk's first stream.
	Prove(context.Context) error
	// Pass precedes each later one. An error that is not the context's retires the trunk.
	Pass(context.Context) error
}

// A ListenerGate is the listener's end.
type ListenerGate interface {
	Gate
	// Admits is asked at each open, with the lock held.
	Admits(ownPort bool) bool
}

func (t *Trunk) sendNote(note []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.out.loose = append(t.out.loose, looseFrame{frame{kind: frameNote, value: len(note)}, slices.Clone(note)})
	t.progress()
}

// prove has the notes that it waits for taken in as they come.
func (t *Trunk) prove(ctx context.Context) error {
	if t.info.Gate == nil {
		return nil
	}
	t.carrier.Subscribe()
	defer t.carrier.Unsubscribe()
	err := t.info.Gate.(DiallerGate).Prove(ctx)
	if err != nil {
		t.retireNow()
	}
	return err
}

var withoutWaiting = func() context.Context {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return ended
}()

func (t *Trunk) passesAtOnce() bool {
	return t.info.Gate == nil || t.info.Gate.(DiallerGate).Pass(withoutWaiting) == nil
}

// pass reports false if the trunk takes no more streams.
func (t *Trunk) pass(ctx context.Context, attempt Attempt) bool {
	if t.passesAtOnce() {
		return true
	}
	attempt.Expecting(unexcused)
	defer attempt.Expecting(excused)
	err := t.info.Gate.(DiallerGate).Pass(ctx)
	if err != nil && ctx.Err() == nil {
		t.retireNow()
	}
	return err == nil
}

func (t *Trunk) retireNow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retire()
	t.progress()
}
