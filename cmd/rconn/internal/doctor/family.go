package doctor

// A family is what the doctor knows of the devices of one kernel driver.
type family struct {
	backend, checkedAgainst string
	// module gives an adapter its RDMA device. It is loaded apart from pciDriver,
	// which runs the same adapter's Ethernet.
	module, pciDriver string
	// software says that its rings are the kernel's memory, and are not pinned.
	software bool
}

const (
	inAGuest     = "the Linux kernel in a guest, with librdmacm's programs as peers"
	neverOnACard = " provider of rdma-core and an emulated adapter; never a physical card"
)

// families is indexed by verbs.DeviceInfo.Driver.
var families = map[string]family{
	"rxe":   {backend: "rxe", checkedAgainst: inAGuest, software: true},
	"siw":   {backend: "siw", checkedAgainst: inAGuest, software: true},
	"mlx4":  {backend: "mlx4", checkedAgainst: "the mlx4" + neverOnACard, module: "mlx4_ib", pciDriver: "mlx4_core"},
	"mlx5":  {backend: "mlx5", checkedAgainst: "the mlx5" + neverOnACard, module: "mlx5_ib", pciDriver: "mlx5_core"},
	"qedr":  {backend: "qlnxr", checkedAgainst: "the qedr" + neverOnACard, module: "qedr", pciDriver: "qede"},
	"mthca": {backend: "mthca", checkedAgainst: "the mthca" + neverOnACard},
}
