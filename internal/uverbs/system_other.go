//go:build !linux || !(amd64 || arm64)

package uverbs

// System returns the kernel that this process runs on, which here has no RDMA.
func System() Kernel { return unsupported{} }

type unsupported struct{}

func (unsupported) Devices() ([]DeviceInfo, error)            { return nil, ErrUnsupported }
func (unsupported) OpenDevice(DeviceInfo) (DeviceFile, error) { return nil, ErrUnsupported }
func (unsupported) OpenCM() (CMFile, error)                   { return nil, ErrUnsupported }
func (unsupported) Alloc(int) ([]byte, error)                 { return nil, ErrUnsupported }
func (unsupported) Free([]byte) error                         { return ErrUnsupported }
