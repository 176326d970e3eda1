package netconn

// TCPReasons returns how many reasons of TCP connections are kept.
func TCPReasons() int {
	fallbacks.Lock()
	defer fallbacks.Unlock()
	return len(fallbacks.ofTCP)
}
