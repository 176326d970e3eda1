package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Device is an RDMA device. One that cannot be opened has no Ports.
type Device struct {
	Name           string `json:"name"`
	Driver         string `json:"driver"`
	IWARP          bool   `json:"iwarp"`
	Backend        string `json:"backend,omitempty"`
	CheckedAgainst string `json:"checked_against,omitempty"`
	// Interfaces are the network interfaces whose addresses it serves.
	Interfaces []string `json:"interfaces"`
	Ports      []Port   `json:"ports"`
	SelfTest   Outcome  `json:"self_test"`
	Usable     bool     `json:"usable"`

	software bool // as in driver.Backend
}

// An Outcome is how a test went.
type Outcome string

// The outcomes.
const (
	Passed    Outcome = "passed"
	NotPassed Outcome = "failed"
	NotRun    Outcome = "not run"
)

// A Port is one of a device's ports.
type Port struct {
	Number verbs.Port `json:"number"`
	Active bool       `json:"active"`
	// Link is "Ethernet" or "InfiniBand".
	Link string `json:"link"`
	// MTU is the most payload in a packet.
	MTU  int      `json:"mtu"`
	LID  uint16   `json:"lid,omitempty"`
	GIDs []string `json:"gids"`
}

const ethernet, infiniBand = "Ethernet", "InfiniBand"

func (d Doctor) examineDevice(ctx context.Context, machine verbs.Host, info uverbs.DeviceInfo) (Device, []Problem) {
	device := Device{
		Name: info.Name, Driver: info.Driver.String(), IWARP: info.IWARP,
		Interfaces: d.interfacesOf(info.Name), Ports: []Port{}, SelfTest: NotRun,
	}
	if _, err := driver.PreferenceInEnvironment(); err != nil {
		return device, nil // checkSettings says so
	}
	backends, _ := driver.Candidates(info) // Open gives the error
	if len(backends) > 0 {
		device.drivenBy(backends[0])
	}
	opened, err := machine.Open(info.Name)
	if _, ofNode := errors.AsType[*fs.PathError](err); ofNode {
		return device, []Problem{d.whyNotOpened(info.Node, "sys/class/infiniband_verbs/"+info.Node, err)}
	} else if err != nil {
		return device, []Problem{whyNotDriven(info.Name, err)}
	}
	defer opened.Close()

	problems := d.examineOpenDevice(ctx, machine, opened, info, &device)
	// The self-test can change the back end.
	device.drivenBy(backends[slices.IndexFunc(backends, func(b driver.Backend) bool { return b.Name == opened.Backend() })])
	if device.Usable {
		problems = append(problems, checkPreference(machine, info, backends[0], device.Backend)...)
	}
	return device, problems
}

func (device *Device) drivenBy(backend driver.Backend) {
	device.Backend, device.CheckedAgainst, device.software = backend.Name, backend.CheckedAgainst, backend.Software
}

func (d Doctor) examineOpenDevice(ctx context.Context, machine verbs.Host, opened *verbs.Device, info uverbs.DeviceInfo, device *Device) []Problem {
	for number := range verbs.Port(opened.Limits().Ports) {
		port, err := examinePort(opened, number+1)
		if err != nil {
			return []Problem{failure(fmt.Errorf("device %s: %w", info.Name, err))}
		}
		device.Ports = append(device.Ports, port)
	}
	if !slices.ContainsFunc(device.Ports, func(port Port) bool { return port.Active }) {
		return []Problem{d.whyDown(*device)}
	}
	if stuck := d.checkHandshakes(info); stuck != nil {
		return stuck
	}
	return device.noteSelfTest(ctx, opened.SelfTest(ctx), machine.MemlockLimit())
}

func examinePort(device *verbs.Device, number verbs.Port) (Port, error) {
	state, err := device.QueryPort(number)
	if err != nil {
		return Port{}, err
	}
	port := Port{Number: number, Active: state.Active, Link: infiniBand, MTU: 128 << state.MTU, LID: state.LID, GIDs: []string{}}
	if state.Ethernet {
		port.Link = ethernet
	}
	entries, err := device.GIDs(number)
	for _, entry := range entries {
		if gid := entry.GID.String(); !slices.Contains(port.GIDs, gid) { // RoCE v1 and v2 have an entry each
			port.GIDs = append(port.GIDs, gid)
		}
	}
	return port, err
}

func (device *Device) noteSelfTest(ctx context.Context, err error, memlock uint64) []Problem {
	switch {
	case err == nil:
		device.SelfTest, device.Usable = Passed, true
	case ctx.Err() != nil:
	case errors.Is(err, verbs.ErrSelfTest):
		device.SelfTest = NotPassed
		return []Problem{{Cause: SelfTest, Text: err.Error(), Cure: lookInto(
			"try the vendor's own code; if that works, report the adapter and this text to the rdmaconn project",
			fmt.Sprintf("ibv_rc_pingpong -d %s -g 0 & sleep 1; ibv_rc_pingpong -d %[1]s -g 0 localhost", quote(device.Name)))}}
	case errors.Is(err, verbs.ErrMemlock):
		return []Problem{{Cause: Memlock, Cure: raiseMemlock, Text: fmt.Sprintf(
			"the limit on locked memory is %d KiB, too little even for the self-test of %s", memlock>>10, device.Name)}}
	case device.IWARP && errors.Is(err, verbs.ErrNotOffered):
		device.Usable = true
	default:
		return []Problem{failure(err)}
	}
	return nil
}

// interfacesOf asks sysfs in three ways. The addresses' entries know of VLANs
// and bonds, but may go when the link does.
func (d Doctor) interfacesOf(device string) []string {
	dir, names := "sys/class/infiniband/"+device, []string{}
	add := func(name string) {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	add(d.read(dir + "/parent"))
	for _, entry := range d.glob(dir + "/ports/*/gid_attrs/ndevs/*") {
		add(d.read(entry))
	}
	for _, entry := range d.glob(dir + "/device/net/*") {
		add(path.Base(entry))
	}
	return names
}

func (d Doctor) whyDown(device Device) Problem {
	problem := Problem{Cause: LinkDown, Text: "no port of " + device.Name + " is active"}
	dir := "sys/class/infiniband/" + device.Name
	if slices.ContainsFunc(d.glob(dir+"/ports/*/state"), func(name string) bool { return d.read(name) == "2: INIT" }) {
		problem.Text += ": the link is up, but no subnet manager has configured it"
		problem.Cure = asRoot("run a subnet manager on one host of the fabric, or on its switch", "opensm --daemon")
		problem.Cure.Systemd = "sudo systemctl enable --now opensm"
		return problem
	}
	for _, name := range device.Interfaces {
		if netdev, err := net.InterfaceByName(name); err == nil && netdev.Flags&net.FlagUp == 0 {
			problem.Text += ": its interface " + name + " is set down"
			problem.Cure = asRoot("bring the interface up", "ip link set "+quote(name)+" up")
			problem.Cure.Systemd = "in the interface's .network file, under [Link]: ActivationPolicy=up"
			return problem
		}
	}
	problem.Text += ": it has no carrier"
	problem.Cure = lookInto("check the cable, and the port at its other end", "rdma link show "+quote(device.Name))
	return problem
}
