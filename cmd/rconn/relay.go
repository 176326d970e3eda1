package main

import (
	"context"
	"errors"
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
			written, err := f.to.Write(buffer[:n])
			f.bytes.Add(int64(written))
			if err != nil {
				return writeError{err}
			}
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
