//go:build !arm64

package mmio

// On amd64, loads from ordinary memory stay in order, and so do stores. That is
// why Linux has no instruction for either barrier there. The compiler moves no
// load ahead of Load32, which is atomic.
//
// On the other architectures, no real device is opened.

func toDevice() {} //nolint:unused // on amd64, only a build for the race detector calls it

func fromDevice() {}
