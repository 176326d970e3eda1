// Package qlnxr is the back end for QLogic FastLinQ adapters, whose driver is
// called qlnxr on FreeBSD and qedr on Linux. Programs use it through package
// verbs.
//
// Posting, polling and arming touch only memory and the adapter's doorbells. The
// adapters have RC and XRC queue pairs, over RoCE or iWARP.
//
// The back end has been compared with the vendor's library and run on an
// emulated adapter. It has not run on a physical one.
package qlnxr

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const name = "qlnxr"

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           name,
	Driver:         uverbs.DriverQEDR,
	MinABI:         abiFreeBSD,
	MaxABI:         abiLinux,
	Open:           open,
	PCIDriver:      "qede",
	Module:         "qedr",
	CheckedAgainst: "the qedr provider of rdma-core and an emulated adapter; never a physical card",
}

// Options turn on direct packet mode; pass them to verbs.Host.Open. In that mode
// a request for an idle send queue is pushed to the adapter along with its
// doorbell, which spares the adapter a read of the ring.
//
// Each is ignored where the kernel does not offer it.
type Options struct {
	// DPM pushes the descriptors of requests that are not inline.
	DPM bool
	// EDPM pushes inline requests as finished packets. It serves RC queue pairs on
	// RoCE whose peer is on another port.
	EDPM bool
}

// BackendName says which back end the options are for.
func (Options) BackendName() string { return name }
