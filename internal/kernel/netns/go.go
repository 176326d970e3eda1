package netns

import "sync/atomic"

// own is the namespace that new goroutines were last found to run in.
var own atomic.Pointer[identity]

// Go runs job on a new goroutine in the caller's namespace, and then done with its
// error. In the process's own namespace, a job that blocks holds no thread.
func Go(job func() error, done func(error)) {
	// A caller that can change threads meanwhile is in the process's own on each.
	if known := own.Load(); known != nil && *known == thisNamespace() {
		go func() { done(job()) }()
		return
	}
	n := Current()
	go func() {
		defer n.Close()
		if n.jobs != nil || n.err != nil {
			done(n.Do(job))
			return
		}
		own.Store(&n.id)
		done(job())
	}()
}
