//go:build !race

package mmio

// The processor keeps a store behind all earlier loads and stores, and so does
// the compiler, which a test checks by trapping. These are not in assembly
// because a post publishes several words, and cannot afford a call for each.

func publish32(word *uint32, value uint32) { *word = value }

func publish64(word *uint64, value uint64) { *word = value }
