package uverbs

import "fmt"

// DriverID is the kernel's number for a device driver.
type DriverID uint32

// The kernel's enum rdma_driver_id, whether or not a driver has a back end.
const (
	DriverMLX5 DriverID = 1 + iota
	DriverMLX4
	DriverCXGB3
	DriverCXGB4
	DriverMTHCA
	DriverBNXTRE
	DriverOCRDMA
	DriverNES
	DriverIRDMA
	DriverVMWPVRDMA
	DriverQEDR
	DriverHNS
	DriverUSNIC
	DriverRXE
	DriverHFI1
	DriverQIB
	DriverEFA
	DriverSIW
	DriverERDMA
	DriverMANA
)

var driverNames = [...]string{
	1: "mlx5", "mlx4", "cxgb3", "cxgb4", "mthca", "bnxt_re", "ocrdma", "nes", "irdma", "vmw_pvrdma",
	"qedr", "hns", "usnic", "rxe", "hfi1", "qib", "efa", "siw", "erdma", "mana",
}

// String returns the kernel's name for the driver.
func (id DriverID) String() string {
	if id > 0 && id < DriverID(len(driverNames)) {
		return driverNames[id]
	}
	return fmt.Sprintf("number %d", uint32(id))
}
