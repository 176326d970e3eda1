package emulator

import (
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// DriverRequest reads the driver's part of a request as ib_copy_validate_udata_in
// does. The driver's struct has size bytes, and had least in its first version.
// What is missing counts as zero, and what is beyond the struct must be.
func DriverRequest(private uverbs.Private, least, size int) ([]byte, error) {
	if len(private.Request) < least {
		return nil, syscall.EINVAL
	}
	request := make([]byte, size)
	if beyond := private.Request[copy(request, private.Request):]; slices.ContainsFunc(beyond, func(b byte) bool { return b != 0 }) {
		return nil, syscall.EOPNOTSUPP
	}
	return request, nil
}
