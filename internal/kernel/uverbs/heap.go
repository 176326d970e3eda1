package uverbs

import "os"

// Adopt relies on the collector neither moving an object nor scavenging a live one.
// Whoever registers the memory keeps it alive until the device has let go.
func (system) Adopt([]byte) (forget func()) { return func() {} }

// NewPages returns Go memory whose capacity is the whole pages that it is on.
func NewPages(size int) []byte {
	page := os.Getpagesize()
	whole := (size + page - 1) / page * page
	padded := make([]byte, whole+page)
	skip := int(-Address(padded) % uint64(page))
	return padded[skip : skip+size : skip+whole]
}
