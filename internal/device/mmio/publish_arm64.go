//go:build !race

package mmio

//go:noescape
func publish32(word *uint32, value uint32)

//go:noescape
func publish64(word *uint64, value uint64)
