//go:build race || !(amd64 || arm64)

package mmio

import "sync/atomic"

// The race detector cannot see assembly, and an emulated adapter needs it to
// know that the entry was written before the word that publishes it.
func publish32(word *uint32, value uint32) {
	toDevice()
	atomic.StoreUint32(word, value)
}

func publish64(word *uint64, value uint64) {
	toDevice()
	atomic.StoreUint64(word, value)
}
