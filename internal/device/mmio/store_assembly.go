//go:build amd64 || arm64

package mmio

// A flush empties the buffers of one processor only. Each fence, its stores and
// their flush are therefore one assembly function, which Go never preempts.

//go:noescape
func store32(register *byte, value uint32)

//go:noescape
func store64(register *byte, value uint64)

//go:noescape
func storeCombined32(register *byte, value uint32)

//go:noescape
func storeCombined64(register *byte, value uint64)

//go:noescape
func burstLines(registers, source *byte, size int)

//go:noescape
func burstWords(registers, source *byte, size int)
