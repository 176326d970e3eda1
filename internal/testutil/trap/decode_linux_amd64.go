package trap

const (
	pcOffset             = registersOffset + 16*8
	registersOffset      = 40
	instructionAlignment = 1
)

var encodings = map[Fence]string{"LFENCE": "\x0f\xae\xe8", "MFENCE": "\x0f\xae\xf0", "SFENCE": "\x0f\xae\xf8"}

// contextSlots says where the kernel saves each register, by its number in an instruction.
var contextSlots = [16]int{13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7}

// decode knows MOV from a 32- or 64-bit register.
func (f *fault) decode(code []byte) (stored []byte, ok bool) {
	const prefix, wide, highSource, mov = 0x40, 8, 4, 0x89
	width, source := 4, 0
	if code[0]&0xf0 == prefix {
		if code[0]&wide != 0 {
			width = 8
		}
		if code[0]&highSource != 0 {
			source = 8
		}
		code = code[1:]
	}
	source += int(code[1] >> 3 & 7)
	return append(stored, f.context[registersOffset+8*contextSlots[source]:][:width]...), code[0] == mov
}
