// Package ibverbs drives RDMA devices through libibverbs and the vendors' own providers.
// Import it for its effect:
//
//	import _ "github.com/rdmaconn/rdmaconn/ibverbs"
//
// It then takes each device that has no back end of ours, such as Intel's E810 or a
// Broadcom adapter, and each whose back end fails its self-test. With RCONN_IBVERBS=all
// it is tried first on every device, with "only" no other is tried, and with "off" it is
// not used.
//
// The library is loaded when a device first needs it, and must be from rdma-core 28 or
// later. Without it, or without the device's provider, the program still starts, and falls
// back with a reason that names the package to install.
//
// No C compiler is needed, but even with CGO_ENABLED=0 the program is then linked
// dynamically, and needs glibc to start. libibverbs may write warnings of its own to
// standard error. Outside Linux on amd64 and arm64 the import does nothing.
package ibverbs
