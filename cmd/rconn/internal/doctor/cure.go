package doctor

import (
	"fmt"
	"strings"
)

// A Cure says what to do, for each way in which a program is run.
type Cure struct {
	// OnPeer says that it is to be done on the other host.
	OnPeer bool `json:"on_peer"`
	// Advice is for people, and may name another way.
	Advice string `json:"advice"`
	// Shell is a command line, fit to be run as it is.
	Shell      string `json:"shell"`
	Systemd    string `json:"systemd"`
	Docker     string `json:"docker"`
	Kubernetes string `json:"kubernetes"`
}

const (
	dockerDevices     = "docker run --network host --device /dev/infiniband"
	kubernetesDevices = "give the pod hostNetwork: true, and request the resource of an RDMA device plugin"
)

// asRoot is a change to the host, which no container can make.
func asRoot(advice string, commands ...string) Cure {
	return Cure{
		Advice:     advice,
		Shell:      "sudo " + strings.Join(commands, " && sudo "),
		Systemd:    "at each boot, from a Type=oneshot unit: ExecStart=" + strings.Join(commands, " ; "),
		Docker:     "run the shell's command on the host",
		Kubernetes: "run the shell's command on the node, or from a privileged DaemonSet with hostNetwork: true",
	}
}

// lookInto is for a problem that no setting cures.
func lookInto(advice, command string) Cure {
	return Cure{
		Advice: advice, Shell: command,
		Systemd:    "no setting of the unit helps; run the shell's command on the host",
		Docker:     "no option helps; run the shell's command on the host",
		Kubernetes: "no field of the pod helps; run the shell's command on the node",
	}
}

func (c Cure) onPeer() Cure {
	c.OnPeer = true
	return c
}

func (c Cure) thenPassDevices() Cure {
	c.Docker += ", then " + dockerDevices
	c.Kubernetes += "; " + kubernetesDevices
	return c
}

func loadModule(module string) Cure {
	cure := asRoot("load the kernel module "+module, "modprobe "+module).thenPassDevices()
	cure.Systemd = fmt.Sprintf("echo %s | sudo tee /etc/modules-load.d/%[1]s.conf && sudo systemctl restart systemd-modules-load", module)
	return cure
}

func addSoftRoCE(advice, device, netdev string) Cure {
	return asRoot(advice, "modprobe rdma_rxe", "modprobe rdma_ucm",
		"rdma link add "+device+" type rxe netdev "+quote(netdev)).thenPassDevices()
}

// passDevices is for a process that is kept from files which the host has.
func passDevices(shell string) Cure {
	return Cure{
		Advice: "let the process see and open /dev/infiniband", Shell: shell,
		Systemd: `in the unit: PrivateDevices=no, DeviceAllow=char-infiniband_verbs rw and DeviceAllow=/dev/infiniband/rdma_cm rw`,
		Docker:  dockerDevices, Kubernetes: kubernetesDevices,
	}
}

func openToAll(node string) Cure {
	return Cure{
		Advice: "let this user read and write the file; the kernel's own mode for it is 0666",
		Shell:  "sudo chmod a+rw " + node,
		Systemd: `in the unit, SupplementaryGroups= with the file's group; or in /etc/udev/rules.d/99-rdma.rules: ` +
			`KERNEL=="uverbs*|rdma_cm", MODE="0666"`,
		Docker:     "docker run --group-add $(stat -c %g " + node + "), or run the shell's command on the host",
		Kubernetes: "put the file's group in securityContext.supplementalGroups, or run the shell's command on the node",
	}
}

var raiseMemlock = Cure{
	Advice:  "raise the limit; for new logins, put `* - memlock unlimited` in /etc/security/limits.conf",
	Shell:   "sudo prlimit --pid $$ --memlock=unlimited",
	Systemd: "in the unit: LimitMEMLOCK=infinity",
	Docker:  "docker run --ulimit memlock=-1",
	Kubernetes: "a pod inherits the limit: set LimitMEMLOCK=infinity in the unit of the node's containerd or CRI-O, " +
		"and restart that and the pod",
}

func setMTU(advice, netdev string, mtu int) Cure {
	cure := asRoot(advice, fmt.Sprintf("ip link set %s mtu %d", quote(netdev), mtu))
	cure.Systemd = fmt.Sprintf("in the interface's .network file, under [Link]: MTUBytes=%d", mtu)
	cure.Kubernetes += "; for a pod's own interface, set the MTU in the network plugin's configuration"
	return cure
}

func setVariable(advice, name, value string) Cure {
	setting := name + "=" + value
	return Cure{
		Advice:     advice,
		Shell:      "export " + setting,
		Systemd:    "in the unit: Environment=" + setting,
		Docker:     "docker run --env " + setting,
		Kubernetes: fmt.Sprintf("in the container's env: {name: %s, value: %q}", name, value),
	}
}

// examinePeer has the doctor run where, and as whom, the server does.
func examinePeer(advice, local string) Cure {
	command := strings.TrimSpace("rconn doctor " + quote(local))
	return Cure{
		OnPeer: true, Advice: advice, Shell: command,
		Systemd:    "under the unit's own settings: ExecStartPre=-" + command,
		Docker:     "docker exec CONTAINER " + command,
		Kubernetes: "kubectl exec POD -- " + command,
	}
}

func startListener(advice, address string) Cure {
	return Cure{
		OnPeer: true, Advice: advice,
		Shell:      "rconn bench -l " + quote(address),
		Systemd:    "start the server's unit, with Environment=RCONN_TRANSPORTS=rdma,tcp",
		Docker:     "start the server with " + dockerDevices + "; -p does not forward RDMA",
		Kubernetes: "dial the pod's own address, since a Service does not forward RDMA; " + kubernetesDevices,
	}
}

// quote makes a name one word of a command. An interface's name may hold nearly
// any character.
func quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/@"
	if strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
