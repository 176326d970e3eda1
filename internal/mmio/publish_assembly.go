//go:build !race && (amd64 || arm64)

package mmio

func publish32(word *uint32, value uint32) { release32(word, value) }

func publish64(word *uint64, value uint64) { release64(word, value) }
