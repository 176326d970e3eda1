//go:build !linux || !(amd64 || arm64)

package uverbs

// system has no RDMA here.
type system struct{}

func (system) Devices() ([]DeviceInfo, error)            { return nil, ErrUnsupported }
func (system) OpenDevice(DeviceInfo) (DeviceFile, error) { return nil, ErrUnsupported }
func (system) OpenCM() (CMFile, error)                   { return nil, ErrUnsupported }
func (system) Alloc(int) ([]byte, error)                 { return nil, ErrUnsupported }
func (system) Free([]byte) error                         { return ErrUnsupported }
func (system) MemlockLimit() uint64                      { return 0 }
