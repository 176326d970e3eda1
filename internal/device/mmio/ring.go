package mmio

import "sync/atomic"

// Load32 reads a word that the device writes, such as the one with a CQE's
// owner bit. If the word gives an entry to software, call FromDevice before
// reading the rest.
func Load32(word *uint32) uint32 { return atomic.LoadUint32(word) }

// Publish32 stores an owner word or a doorbell record. The device sees it after
// all earlier loads and stores of rings.
func Publish32(word *uint32, value uint32) { publish32(word, value) }

// Publish64 is Publish32 for a record of 64 bits, which must be aligned.
func Publish64(word *uint64, value uint64) { publish64(word, value) }

// FromDevice keeps later loads from rings behind the load that found an entry
// valid.
func FromDevice() { fromDevice() }
