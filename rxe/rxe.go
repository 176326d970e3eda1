// Package rxe is the back end for Soft-RoCE, the RoCE device that Linux builds
// from any Ethernet interface. Programs use it through package verbs.
//
// The queues are rings shared with the kernel. Receives and polls touch only
// memory; sending and arming each take a system call.
package rxe

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           "rxe",
	Driver:         uverbs.DriverRXE,
	MinABI:         2,
	MaxABI:         2,
	Open:           open,
	Software:       true,
	CheckedAgainst: "the Linux kernel in a guest, with librdmacm's programs as peers",
}

type device struct {
	kernel uverbs.Device
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	response, err := request.File.GetContext(uverbs.Private{})
	return device{request.File}, response, err
}

func (d device) AllocPD() (driver.PD, error) {
	handle, err := d.kernel.AllocPD(uverbs.Private{})
	return driver.PD{Handle: handle}, err
}

// CreateAH keeps only the kernel's number for the path, which requests quote.
func (d device) CreateAH(pd driver.PD, path driver.Path) (driver.AH, error) {
	var created createAHResponse
	handle, err := d.kernel.CreateAH(pd.Handle, path.AHAttr, uverbs.Private{Response: uverbs.Bytes(&created)})
	if err != nil {
		return driver.AH{}, err
	}
	if created.AHNum == 0 {
		return driver.AH{}, errors.Join(
			fmt.Errorf("%w: datagrams on Soft-RoCE need Linux 5.16", driver.ErrNotOffered), d.kernel.DestroyAH(handle))
	}
	ah := driver.AH{InKernel: true, Handle: handle}
	binary.NativeEndian.PutUint32(ah.Vector[:], created.AHNum)
	return ah, nil
}

func (device) Close() error { return nil }
