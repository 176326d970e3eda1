// Package cm connects queue pairs by IP address, through the kernel's RDMA
// connection manager.
//
// The side that dials calls Manager.Resolve, makes a queue pair on the Device
// that the route has chosen, and then calls Attach, Connect and Establish. The
// side that listens takes each request from Listener.Next, makes a queue pair
// in the same way, and calls Attach and Accept. Receives can be posted as soon
// as the queue pair is attached. The steps are the same on InfiniBand, RoCE and iWARP.
//
// A context ends every wait for the network, and for other callers. It cannot end a
// kernel command that the call itself has begun. Listeners and connections belong
// to the network namespace of the thread that calls Listen or Resolve.
package cm

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// ErrClosed says that a Manager, Listener or Conn has been closed.
var ErrClosed = errors.New("use of a closed RDMA connection manager object")

// A Manager makes any number of connections with one descriptor and one thread.
// It goes on working when the process changes its user or groups.
type Manager struct {
	host    verbs.Host
	channel *channel

	mu      sync.Mutex
	devices map[uint32]*verbs.Device // by index; nil once closed
}

// Open starts a manager for a host's devices.
func Open(host verbs.Host) (*Manager, error) {
	channel, err := openChannel(uverbs.Host(host).Kernel())
	if err != nil {
		return nil, err
	}
	return &Manager{host: host, channel: channel, devices: map[uint32]*verbs.Device{}}, nil
}

// Device returns the manager's handle on a device, which all connections over
// that device share. It stays open until CloseDevice or Close.
func (m *Manager) Device(index uint32) (*verbs.Device, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.devices == nil {
		return nil, ErrClosed
	}
	if device, ok := m.devices[index]; ok {
		return device, nil
	}
	present, err := m.host.Devices()
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(present, func(device verbs.DeviceInfo) bool { return device.Index == index })
	if at < 0 {
		return nil, fmt.Errorf("%w has the index %d", verbs.ErrNoDevice, index)
	}
	device, err := m.host.Open(present[at].Name)
	if err != nil {
		return nil, err
	}
	m.devices[index] = device
	return device, nil
}

// Removed returns those of the manager's devices that the host no longer has.
// The kernel may be waiting for them to be closed.
func (m *Manager) Removed() (removed []*verbs.Device) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.devices) == 0 {
		return nil
	}
	present, err := m.host.Devices()
	for index, device := range m.devices {
		if err == nil && !slices.ContainsFunc(present, func(other verbs.DeviceInfo) bool { return other.Index == index }) {
			removed = append(removed, device)
		}
	}
	return removed
}

// CloseDevice closes one of the manager's devices, unless that gives verbs.ErrInUse.
func (m *Manager) CloseDevice(device *verbs.Device) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := device.Close()
	if index := device.Info().Index; !errors.Is(err, verbs.ErrInUse) && m.devices[index] == device {
		delete(m.devices, index)
	}
	return err
}

// Close ends all of the manager's listeners and connections, and closes its
// devices. Close what was made on those devices first.
func (m *Manager) Close() error {
	m.mu.Lock()
	devices := m.devices
	m.devices = nil
	m.mu.Unlock()
	if devices == nil {
		return ErrClosed
	}
	err := m.channel.close()
	for _, device := range devices {
		err = errors.Join(err, device.Close())
	}
	return err
}
