//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

const libraryName = "libibverbs.so.1"

// A library is libibverbs, and a little of the C library beneath it.
type library struct {
	getDeviceList  func(count *int32) **ibvDevice
	freeDeviceList func(**ibvDevice)
	openDevice     func(*ibvDevice) *ibvContext
	closeDevice    func(*ibvContext) int32
	queryDevice    func(*ibvContext, *ibvDeviceAttr) int32
	queryPort      func(*ibvContext, uint8, *ibvPortAttr) int32
	getAsyncEvent  func(*ibvContext, *ibvAsyncEvent) int32
	ackAsyncEvent  func(*ibvAsyncEvent)

	allocPD   func(*ibvContext) *ibvPD
	deallocPD func(*ibvPD) int32
	regMR     func(pd *ibvPD, start, length, iova uint64, access uint32) *ibvMR
	deregMR   func(*ibvMR) int32
	createAH  func(*ibvPD, *ibvAHAttr) *ibvAH
	destroyAH func(*ibvAH) int32

	createCompChannel       func(*ibvContext) *ibvCompChannel
	destroyCompChannel      func(*ibvCompChannel) int32
	createCQ                func(c *ibvContext, entries uint32, name uint64, channel *ibvCompChannel, vector uint32) *ibvCQ
	resizeCQ                func(cq *ibvCQ, entries int32) int32
	destroyCQ               func(*ibvCQ) int32
	getCQEvent, ackCQEvents function

	createQP   func(*ibvPD, *ibvQPInitAttr) *ibvQP
	modifyQP   func(qp *ibvQP, attr *ibvQPAttr, mask uint32) int32
	queryQP    func(qp *ibvQP, attr *ibvQPAttr, mask uint32, made *ibvQPInitAttr) int32
	destroyQP  func(*ibvQP) int32
	createSRQ  func(*ibvPD, *ibvSRQInitAttr) *ibvSRQ
	modifySRQ  func(srq *ibvSRQ, attr *ibvSRQAttr, mask uint32) int32
	querySRQ   func(*ibvSRQ, *ibvSRQAttr) int32
	destroySRQ func(*ibvSRQ) int32

	calloc        func(count, size uintptr) uintptr
	free          func(uintptr)
	setenv        func(name, value string, overwrite int32) int32
	errnoLocation function
}

// symbols has a pointer to the field for each.
func (lib *library) symbols() map[string]any {
	return map[string]any{
		"ibv_get_device_list": &lib.getDeviceList, "ibv_free_device_list": &lib.freeDeviceList,
		"ibv_open_device": &lib.openDevice, "ibv_close_device": &lib.closeDevice,
		"ibv_query_device": &lib.queryDevice, "ibv_query_port": &lib.queryPort,
		"ibv_get_async_event": &lib.getAsyncEvent, "ibv_ack_async_event": &lib.ackAsyncEvent,

		"ibv_alloc_pd": &lib.allocPD, "ibv_dealloc_pd": &lib.deallocPD,
		"ibv_reg_mr_iova2": &lib.regMR, "ibv_dereg_mr": &lib.deregMR, // the first is the newest of all these
		"ibv_create_ah": &lib.createAH, "ibv_destroy_ah": &lib.destroyAH,

		"ibv_create_comp_channel": &lib.createCompChannel, "ibv_destroy_comp_channel": &lib.destroyCompChannel,
		"ibv_create_cq": &lib.createCQ, "ibv_resize_cq": &lib.resizeCQ, "ibv_destroy_cq": &lib.destroyCQ,
		"ibv_get_cq_event": &lib.getCQEvent, "ibv_ack_cq_events": &lib.ackCQEvents,

		"ibv_create_qp": &lib.createQP, "ibv_modify_qp": &lib.modifyQP, "ibv_query_qp": &lib.queryQP, "ibv_destroy_qp": &lib.destroyQP,
		"ibv_create_srq": &lib.createSRQ, "ibv_modify_srq": &lib.modifySRQ, "ibv_query_srq": &lib.querySRQ, "ibv_destroy_srq": &lib.destroySRQ,

		"calloc": &lib.calloc, "free": &lib.free, "setenv": &lib.setenv, "__errno_location": &lib.errnoLocation,
	}
}

// loaded keeps no failure, so a library that is installed later is found.
var loaded struct {
	sync.Mutex
	*library
}

func systemLibrary() (_ *library, err error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.library == nil {
		loaded.library, err = load(libraryName)
	}
	return loaded.library, err
}

// load never unloads a library that it returns: the providers stay registered with it.
func load(name string) (*library, error) {
	runtime.LockOSThread() // dlerror is the thread's
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrNoLibrary, err)
	}
	lib := new(library)
	for symbol, field := range lib.symbols() {
		address, err := purego.Dlsym(handle, symbol)
		if err != nil {
			_ = purego.Dlclose(handle) // nothing in it has been called
			return nil, fmt.Errorf("%w: it lacks %s; rdma-core 28 and later have all that is needed", driver.ErrOldLibrary, symbol)
		}
		if raw, ok := field.(*function); ok {
			*raw = function(address)
		} else {
			purego.RegisterFunc(field, address)
		}
	}
	// Without this, providers keep the memory of each object of a device that has been
	// removed. It goes into C's environment alone, so child processes do not get it.
	return lib, lib.do("setenv", func() int32 { return lib.setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0) })
}
