package rdma

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// otherAddresses finds the ways by which a trunk can do without one of the host's devices.
type otherAddresses struct {
	host      *Host
	namespace *netns.Namespace
	family    Family

	mu    sync.Mutex
	found []deviceAddress
	at    time.Time
}

type deviceAddress struct {
	device *verbs.Device
	ip     netip.Addr
}

// beside returns an address of each device but the one that has own, up to resume.MaxOffered. All
// of a listener's trunks may be asking, so it looks only as often as for devices.
func (o *otherAddresses) beside(own netip.Addr) (others []netip.Addr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.at) >= rescanEvery {
		o.found = nil
		_ = o.namespace.Do(o.find) // with none, the first way is still tried
		o.at = time.Now()
	}
	var devices []*verbs.Device
	if at := slices.IndexFunc(o.found, func(a deviceAddress) bool { return a.ip == own }); at >= 0 {
		devices = append(devices, o.found[at].device)
	}
	for _, a := range o.found {
		if a.ip.Is4() == own.Is4() && !slices.Contains(devices, a.device) && len(others) < resume.MaxOffered {
			devices, others = append(devices, a.device), append(others, a.ip)
		}
	}
	return others
}

func (o *otherAddresses) find() error {
	stack, err := o.host.acquire()
	if err != nil {
		return err
	}
	defer o.host.release()
	addresses, err := uverbs.Host(o.host.Verbs).Kernel().Addresses()
	for _, ip := range addresses {
		if !ip.IsGlobalUnicast() {
			continue
		}
		if device, err := stack.DeviceOf(ip); err == nil && familyOf(device.Info()) == o.family {
			o.found = append(o.found, deviceAddress{device, ip})
		}
	}
	return err
}
