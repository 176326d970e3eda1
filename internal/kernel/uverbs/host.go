package uverbs

// A Host is a machine, known by its kernel. The zero value is the one that this
// process runs on.
//
// verbs.Host is defined as this type, and so has none of its methods. Users cannot
// reach the kernel, and this module's packages convert between the two.
type Host struct{ kernel Kernel }

// NewHost returns the machine that runs kernel.
func NewHost(kernel Kernel) Host { return Host{kernel} }

// Kernel returns the host's kernel.
func (h Host) Kernel() Kernel {
	if h.kernel == nil {
		return system{}
	}
	return h.kernel
}
