//go:build !linux

package netconn

// askKernel needs Linux's TCP_INFO.
func askKernel(uintptr) Traffic { return Traffic{} }
