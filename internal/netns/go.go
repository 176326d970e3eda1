package netns

// Go runs job on a new goroutine in the caller's namespace, and then done with its
// error. In the process's own namespace, a job that blocks holds no thread.
func Go(job func() error, done func(error)) {
	n := Current()
	go func() {
		defer n.Close()
		if n.jobs == nil && n.err == nil {
			done(job())
		} else {
			done(n.Do(job))
		}
	}()
}
