//go:build !unix

package secure

func (kernelQueues) Readable() bool { return false }
