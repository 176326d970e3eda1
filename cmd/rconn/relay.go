package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"
)

// A duplex is one side of a relay.
type duplex interface {
	io.ReadWriter
	CloseWrite() error
}

// lastWordsWait is how long the bytes of a side that takes no more have to get
// through. They often say why.
const lastWordsWait = time.Second

// A relay copies both ways between two sides, and carries half-closes over.
type relay struct {
	forth, back flow
}

// A flow is one direction of a relay.
type flow struct {
	from, to duplex
	bytes    atomic.Int64
	writing  atomic.Bool
	ended    atomic.Bool // set before the half-close
}

func newRelay(near, far duplex) *relay {
	return &relay{forth: flow{from: near, to: far}, back: flow{from: far, to: near}}
}

// A writeError is the failure of the side that a flow writes to.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

// run returns nil when both directions have ended in good order. After an error
// the caller resets the sides, which also ends the copying.
func (r *relay) run(ctx context.Context, buffer size) error {
	results := make(chan error, 2)
	go func() { results <- r.forth.copy(buffer, &r.back) }()
	go func() { results <- r.back.copy(buffer, &r.forth) }()

	for pending := 2; pending > 0; pending-- {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-results:
			if _, ok := errors.AsType[writeError](err); ok && pending > 1 {
				select {
				case <-results: //nolint:errcheck // the first error is the cause
				case <-ctx.Done():
				case <-time.After(lastWordsWait):
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *flow) copy(bufferSize size, opposite *flow) error {
	buffer := make([]byte, bufferSize)
	for {
		n, readErr := f.from.Read(buffer)
		if n > 0 {
			f.writing.Store(true)
			written, err := f.to.Write(buffer[:n])
			f.bytes.Add(int64(written))
			if err != nil {
				return writeError{err}
			}
			f.writing.Store(false)
		}
		switch {
		case readErr == nil:
			continue
		case !errors.Is(readErr, io.EOF):
			return readErr
		case isDisconnected(f.from) && !opposite.ended.Load():
			// A socket tells of a reset once. If a write was told, reads give EOF.
			return syscall.ECONNRESET
		}
		f.ended.Store(true)
		if err := f.to.CloseWrite(); err != nil {
			return writeError{err}
		}
		return nil
	}
}

// An idleError says for how long no byte has moved.
type idleError time.Duration

func (e idleError) Error() string { return fmt.Sprint("idle for ", time.Duration(e)) }

// holdsBytes reports whether some have been read, and are not yet written.
func (r *relay) holdsBytes() bool { return r.forth.writing.Load() || r.back.writing.Load() }

// awaitIdle returns an error once no byte has moved for the limit, or up to a
// quarter more. It looks now and then, so that copying need not touch a timer.
func (r *relay) awaitIdle(ctx context.Context, limit time.Duration) error {
	ticker := time.NewTicker(max(limit/8, time.Millisecond))
	defer ticker.Stop()
	seen, since := int64(0), time.Now()
	for time.Since(since) < limit {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if bytes := r.forth.bytes.Load() + r.back.bytes.Load(); bytes != seen {
			seen, since = bytes, time.Now()
		}
	}
	return idleError(limit)
}
