//go:build !race && (amd64 || arm64)

package mmio

func publish(word *uint32, value uint32) { release32(word, value) }
