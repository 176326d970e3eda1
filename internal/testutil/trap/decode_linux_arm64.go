package trap

import "encoding/binary"

const (
	registersOffset      = 184
	pcOffset             = 440
	vectorsOffset        = 480
	instructionAlignment = 4
)

var encodings = map[Fence]string{
	"DMB OSHLD": "\xbf\x31\x03\xd5",
	"DMB OSHST": "\xbf\x32\x03\xd5",
	"DMB OSH":   "\xbf\x33\x03\xd5",
	"DSB ST":    "\x9f\x3e\x03\xd5",
}

// decode knows STR of a 32- or 64-bit register, and ST1 of four vectors.
func (f *fault) decode(code []byte) (stored []byte, ok bool) {
	instruction := binary.LittleEndian.Uint32(code)
	source := int(instruction & 31)
	const (
		immediateMask, immediateOffset = 0xbfc00000, 0xb9000000
		registerMask, registerOffset   = 0xbfe00c00, 0xb8200800
		vectorsMask, fourVectors       = 0xfffff000, 0x4c002000
	)
	switch {
	case instruction&immediateMask == immediateOffset, instruction&registerMask == registerOffset:
		return append(stored, f.context[registersOffset+8*source:][:1<<(instruction>>30)]...), true
	case instruction&vectorsMask == fourVectors:
		return append(stored, f.context[vectorsOffset+16*source:][:64]...), true
	}
	return nil, false
}
