package verbs

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// An AH is an address handle: a Path that is ready for datagrams.
type AH struct {
	pd      *PD
	backend driver.AH
	users   users
}

// CreateAH makes an address handle for the UD queue pairs of this domain.
func (pd *PD) CreateAH(path Path) (*AH, error) {
	ah := &AH{pd: pd}
	err := parents{&pd.users}.adopt(func() error {
		port, err := pd.device.checkPath(path)
		if err != nil {
			return err
		}
		ah.backend, err = pd.device.context().CreateAH(pd.backend, driver.Path{
			AHAttr: path.attr(), Ethernet: port.Ethernet, DestMAC: path.DestMAC, Tagged: path.Tagged, VLAN: path.VLAN,
		})
		return pd.device.ringError(err)
	})
	if err != nil {
		return nil, err
	}
	return ah, nil
}

// Destination names a queue pair at the end of the path. Keep the result: any
// number of requests can share it. Those posted after Close may fail.
func (ah *AH) Destination(qp QPNumber, key QKey) *Destination {
	return &Destination{Vector: ah.backend.Vector, QP: qp, QKey: key}
}

// Close frees the handle. Wait for the requests that use it to complete first.
func (ah *AH) Close() error {
	if err := ah.users.close(); err != nil {
		return err
	}
	defer ah.pd.users.remove()
	return ah.pd.device.context().DestroyAH(ah.backend)
}
