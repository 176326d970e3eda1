// Package trap shows tests what the processor does to a page of registers.
//
// The page is inaccessible, so each access faults. A signal handler notes the
// registers and steps over the instruction, which is decoded afterwards. That
// works natively and under qemu-user, on Linux with amd64 or arm64.
package trap
