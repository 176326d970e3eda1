//go:build !unix

package main

// isDisconnected is not needed where every call on a reset socket fails.
func isDisconnected(duplex) bool { return false }
