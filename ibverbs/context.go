//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() {
	driver.RegisterBridge(open, "the providers of Soft-RoCE and siw in a guest, and Intel's and Broadcom's on a fake kernel")
}

// A context is a driver.Context on one of libibverbs's.
type context struct {
	lib  *library
	ibv  *ibvContext
	info uverbs.DeviceInfo
	quirks
	// DeviceFile gets no command. It reads the ports' tables, and unlike libibverbs
	// leaves out the addresses of other network namespaces.
	uverbs.DeviceFile

	// inEvent is held from reading an asynchronous event to acknowledging it.
	inEvent sync.RWMutex

	pds table[ibvPD]
	mrs table[ibvMR]
	ahs table[ibvAH]
}

// leastMemlock is the limit at which libibverbs prints a warning for any user but root.
// No connection would fit in it.
const leastMemlock = 32 << 10

func open(request driver.OpenRequest) (driver.Context, error) {
	lib, err := systemLibrary()
	if err != nil {
		return nil, err
	}
	if request.Kernel.MemlockLimit() <= leastMemlock && os.Geteuid() != 0 {
		return nil, driver.ErrMemlock
	}
	var count int32
	list, err := create(lib, "ibv_get_device_list", func() **ibvDevice { return lib.getDeviceList(&count) })
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrProvider, err)
	}
	defer lib.freeDeviceList(list)

	// The list keeps a device's first name, even if it has been given another.
	devices, info := elements(list, count), request.Info
	at := slices.IndexFunc(devices, func(d *ibvDevice) bool { return unix.ByteSliceToString(d.DevName[:]) == info.Node })
	if at < 0 {
		return nil, fmt.Errorf("%w for version %d of kernel driver %v", driver.ErrNoProvider, info.ABI, info.Driver)
	}
	var ibv *ibvContext
	if err := backoffOf(info).try(func() (err error) {
		ibv, err = create(lib, "ibv_open_device", func() *ibvContext { return lib.openDevice(devices[at]) })
		return err
	}); err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrProvider, err)
	}
	return &context{lib: lib, ibv: ibv, info: info, quirks: quirksOf[info.Driver], DeviceFile: request.File.DeviceFile}, nil
}

func (c *context) Vectors() uint32 { return c.ibv.NumCompVectors }

func (c *context) QueryDevice() (uverbs.QueryDeviceResponse, error) {
	var a ibvDeviceAttr
	if err := c.lib.do("ibv_query_device", func() int32 { return c.lib.queryDevice(c.ibv, &a) }); err != nil {
		return uverbs.QueryDeviceResponse{}, fmt.Errorf("%w: %w", driver.ErrProvider, err)
	}
	return uverbs.QueryDeviceResponse{
		MaxQP: a.MaxQP, MaxQPWR: a.MaxQPWR, MaxSGE: a.MaxSGE, MaxCQE: a.MaxCQE, MaxSRQWR: a.MaxSRQWR, MaxSRQSGE: a.MaxSRQSGE,
		MaxQPRdAtom: a.MaxQPRdAtom, MaxQPInitRdAtom: a.MaxQPInitRdAtom, AtomicCap: a.AtomicCap, PhysPortCnt: a.PhysPortCnt,
	}, nil
}

func (c *context) QueryPort(port uint8) (uverbs.QueryPortResponse, error) {
	var a ibvPortAttr
	err := c.lib.do("ibv_query_port", func() int32 { return c.lib.queryPort(c.ibv, port, &a) })
	return uverbs.QueryPortResponse{
		State: uint8(a.State), ActiveMTU: uint8(a.ActiveMTU), LinkLayer: a.LinkLayer, Flags: a.Flags,
		LID: a.LID, GIDTblLen: a.GIDTblLen, PkeyTblLen: a.PkeyTblLen,
	}, err
}

func (c *context) AllocPD() (driver.PD, error) {
	pd, err := create(c.lib, "ibv_alloc_pd", func() *ibvPD { return c.lib.allocPD(c.ibv) })
	if err != nil {
		return driver.PD{}, err
	}
	return driver.PD{Handle: c.pds.add(pd)}, nil
}

func (c *context) DeallocPD(pd uverbs.Handle) error {
	return c.pds.remove(pd, func(pd *ibvPD) error {
		return c.lib.do("ibv_dealloc_pd", func() int32 { return c.lib.deallocPD(pd) })
	})
}

// RegMR is the only verb that is given Go memory to keep. Package verbs keeps that alive.
func (c *context) RegMR(r uverbs.RegMRRequest) (uverbs.RegMRResponse, error) {
	pd := c.pds.get(r.PDHandle)
	mr, err := create(c.lib, "ibv_reg_mr", func() *ibvMR { return c.lib.regMR(pd, r.Start, r.Length, r.HcaVA, r.AccessFlags) })
	if err != nil {
		return uverbs.RegMRResponse{}, err
	}
	return uverbs.RegMRResponse{MRHandle: c.mrs.add(mr), Lkey: mr.Lkey, Rkey: mr.Rkey}, nil
}

func (c *context) DeregMR(mr uverbs.Handle) error {
	return c.mrs.remove(mr, func(mr *ibvMR) error {
		return c.lib.do("ibv_dereg_mr", func() int32 { return c.lib.deregMR(mr) })
	})
}

func (c *context) Close() error {
	return errors.Join(c.lib.do("ibv_close_device", func() int32 { return c.lib.closeDevice(c.ibv) }), c.DeviceFile.Close())
}
