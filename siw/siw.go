// Package siw is the back end for Soft-iWARP, the iWARP device that Linux builds
// from TCP sockets. Programs use it through packages verbs and cm.
//
// The queues are rings shared with the kernel. Receives, polls and arming touch
// only memory; sending takes a system call, unless the kernel is still at work.
//
// siw differs from an adapter in these ways:
//
//   - A send or write is complete when TCP has taken its bytes, not when the peer has.
//   - TCP may go on reading the memory of an unsignalled request of a page or more
//     after a later request is complete.
//   - Requests that are posted after the connection has ended never complete.
//   - Arming for solicited completions arms for all, because the kernel marks no
//     receive as solicited.
//   - Linux 6.12.122 ends the connection if an empty read reaches it while it is sending.
//   - Bytes that arrive while the kernel is finishing the handshake can lie unread
//     until more come. Package rconn sees to it that more do.
package siw

import (
	"fmt"
	"math/rand/v2"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           "siw",
	Driver:         uverbs.DriverSIW,
	MinABI:         1,
	MaxABI:         1,
	Open:           open,
	Software:       true,
	CheckedAgainst: "the Linux kernel in a guest, with librdmacm's programs as peers",
}

type device struct {
	kernel uverbs.Device
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	response, err := request.File.GetContext(uverbs.Private{Response: uverbs.Bytes(&contextResponse{})})
	return device{request.File}, response, err
}

func (d device) AllocPD() (driver.PD, error) {
	handle, err := d.kernel.AllocPD(uverbs.Private{})
	return driver.PD{Handle: handle}, err
}

// RegMR chooses the lowest byte of the keys, which the kernel leaves to us.
func (d device) RegMR(request uverbs.RegMRRequest) (uverbs.RegMRResponse, error) {
	return d.kernel.RegMR(request, uverbs.Private{
		Request: uverbs.Bytes(&regMRRequest{StagKey: uint8(rand.Uint32())}), Response: uverbs.Bytes(&regMRResponse{}),
	})
}

func (device) CreateAH(driver.PD, driver.Path) (driver.AH, error) {
	return driver.AH{}, fmt.Errorf("%w: iWARP has no datagrams", driver.ErrNotOffered)
}

func (device) Close() error { return nil }
