// Package netns runs later work in the network namespace of an earlier call.
//
// A namespace belongs to a thread. A program listens in another one by locking a
// goroutine to its thread and moving that thread there. Any goroutine that the
// call starts is back in the process's own namespace, and would bind the port there.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
)

var errStrayThread = errors.New("the program has left one of its threads in another network namespace")

// A Namespace is a network namespace in which jobs can be run. The process's own
// costs nothing. For any other a thread waits inside, because entering takes a
// privilege that a server gives up once it listens.
type Namespace struct {
	id   identity
	err  error       // why the thread could not enter
	jobs chan func() // nil for the process's own

	closeOnce sync.Once
	closed    chan struct{}
}

// Current returns the namespace of the calling thread. If that cannot be
// entered, Do says so. Close it.
func Current() *Namespace {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	caller := thisThread()
	n := &Namespace{id: caller.namespace, closed: make(chan struct{})}
	if n.id != unknown {
		settled := make(chan struct{})
		go n.settle(caller, settled)
		<-settled
	}
	return n
}

// settle takes a thread to the caller's namespace, unless it is there already, and
// then runs the jobs.
func (n *Namespace) settle(caller thread, settled chan struct{}) {
	runtime.LockOSThread()
	switch own := thisThread(); {
	case own.namespace == n.id:
		close(settled)
	case own.main:
		// It stands for the process in /proc, and cannot exit. While it is held
		// here, the next goroutine gets another.
		go n.settle(caller, settled)
		<-settled
	default:
		if n.err = enterNamespaceOf(caller); n.err != nil {
			close(settled)
			break
		}
		n.jobs = make(chan func())
		close(settled)
		n.serve()
		return // still locked, so that the thread exits
	}
	runtime.UnlockOSThread()
}

func (n *Namespace) serve() {
	for {
		select {
		case job := <-n.jobs:
			job()
		case <-n.closed:
			return
		}
	}
}

// Do runs job in the namespace and returns its error, or else fails without
// running it. Goroutines that job starts are not in the namespace. Jobs may have
// to take turns, so one must not call Do.
func (n *Namespace) Do(job func() error) error { return n.DoContext(context.Background(), job) }

// DoContext is Do, but gives the cause of ctx if that ends while job waits for its turn.
func (n *Namespace) DoContext(ctx context.Context, job func() error) error {
	select {
	case <-n.closed:
		return net.ErrClosed
	default:
	}
	result := make(chan error, 1)
	switch {
	case n.err != nil:
		return fmt.Errorf("entering the network namespace %s: %w", n.id, n.err)
	case n.jobs == nil:
		go func() { result <- n.runHere(job) }()
	default:
		select {
		case n.jobs <- func() { result <- job() }:
		case <-n.closed:
			return net.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return <-result
}

func (n *Namespace) runHere(job func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if id := thisThread().namespace; id != n.id && id != unknown && n.id != unknown {
		return errStrayThread
	}
	return job()
}

// Close lets go of the namespace. It does not wait for a job that is running.
func (n *Namespace) Close() { n.closeOnce.Do(func() { close(n.closed) }) }

type thread struct {
	// path is under /proc, as "7/task/9" is. A thread's id would not do where /proc
	// is that of another PID namespace.
	path      string
	main      bool
	namespace identity
}

// CurrentID names the namespace of the calling thread, or is empty where that is unknown.
func CurrentID() string { return string(thisNamespace()) }

// An identity names a namespace, as "net:[4026531840]" does.
type identity string

// unknown is every thread's identity where there is no /proc.
const unknown identity = ""
