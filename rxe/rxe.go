// Package rxe is the back end for Soft-RoCE, the RoCE device that Linux builds
// from any Ethernet interface. Programs use it through package verbs.
//
// The queues are rings shared with the kernel. Receives and polls touch only
// memory; sending and arming each take a system call.
package rxe

import (
	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// Backend returns the entry for package verbs' list.
func Backend() driver.Backend {
	return driver.Backend{Name: "rxe", Driver: uverbs.DriverRXE, MinABI: 2, MaxABI: 2, Open: open}
}

type device struct {
	kernel uverbs.Device
}

func open(kernel uverbs.Device) (driver.Device, uverbs.GetContextResponse, error) {
	response, err := kernel.GetContext(uverbs.Private{})
	return device{kernel}, response, err
}

func (d device) AllocPD() (uverbs.Handle, error) {
	return d.kernel.AllocPD(uverbs.Private{})
}
