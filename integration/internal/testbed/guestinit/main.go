//go:build linux

// Guestinit is the first process of a test bed guest. It makes a Soft-RoCE
// device, runs the job, reports the verdict and ends the guest.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "guestinit runs only as the first process of a test bed guest")
		os.Exit(2)
	}
	verdict := testbed.Passed
	for _, step := range []func() error{mountKernelTrees, loadModules, mountUsr, makeNetwork, useTCP, chooseRDMACore, startCPUs, runJob} {
		if err := step(); err != nil {
			verdict = err.Error()
			showKernelLog()
			break
		}
	}
	if err := report(verdict); err != nil {
		fmt.Println("giving the verdict:", err)
	}
	_ = drain(unix.Stdout)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

// report drains the port itself. Close would too, but drops the bytes if a signal comes.
func report(verdict string) error {
	port, err := os.OpenFile(testbed.VerdictPort, os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(port, verdict)
	return errors.Join(err, drain(int(port.Fd())), port.Close())
}

// drain is tcdrain.
func drain(terminal int) error {
	for {
		if err := unix.IoctlSetInt(terminal, unix.TCSBRK, 1); err != unix.EINTR {
			return err
		}
	}
}

func mount(source, dir, kind, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, dir, kind, 0, options); err != nil {
		return fmt.Errorf("mounting %s: %w", dir, err)
	}
	return nil
}

func mountKernelTrees() error {
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/dev": "devtmpfs", "/tmp": "tmpfs"} {
		if err := mount(kind, dir, kind, ""); err != nil {
			return err
		}
	}
	// A serial console would turn each line feed into two characters.
	console, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS)
	if err != nil {
		return fmt.Errorf("console: %w", err)
	}
	console.Oflag &^= unix.ONLCR
	return unix.IoctlSetTermios(unix.Stdout, unix.TCSETS, console)
}

func loadModules() error {
	files, err := os.ReadDir(testbed.ModuleDir)
	if err != nil {
		return err
	}
	for _, file := range files {
		code, err := os.ReadFile(filepath.Join(testbed.ModuleDir, file.Name()))
		if err != nil {
			return err
		}
		// ENODEV is an accelerated checksum that this CPU lacks.
		if err := unix.InitModule(code, ""); err != nil && err != unix.ENODEV {
			return fmt.Errorf("loading %s: %w", file.Name(), err)
		}
	}
	return nil
}

func mountShare(tag, dir string) error {
	return mount(tag, dir, "9p", "trans=virtio,cache=loose,msize=262144")
}

func mountUsr() error {
	if err := mountShare(testbed.UsrTag, "/usr"); err != nil {
		return err
	}
	for _, dir := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		if err := os.Symlink("/usr"+dir, dir); err != nil {
			return err
		}
	}
	if err := os.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost\n::1 localhost\n"), 0o644); err != nil {
		return err
	}
	return os.Setenv("PATH", testbed.BinDir+":/usr/bin:/usr/sbin")
}

func chooseRDMACore() error {
	text, err := os.ReadFile(testbed.RDMACoreFile)
	if err != nil {
		return err
	}
	var chosen testbed.Installation
	if err := json.Unmarshal(text, &chosen); err != nil {
		return fmt.Errorf("%s: %w", testbed.RDMACoreFile, err)
	}
	if chosen.Prefix != "" {
		err = mountShare(testbed.RDMACoreTag, chosen.Prefix)
	}
	for _, variable := range chosen.Environment(os.Getenv("PATH")) {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// node comes from the kernel's command line.
var node = testbed.Node(os.Getenv(testbed.NodeEnv))

func makeNetwork() error {
	// The MTU leaves room for RoCE's largest packet, 4096 bytes of payload.
	links := []string{
		"ip link add " + testbed.Interface + " up mtu 4200 type dummy",
		"ip link add " + testbed.PlainInterface + " up type dummy",
	}
	if node != testbed.Alone {
		links = []string{
			"ip link set eth0 name " + testbed.Interface + " mtu 4200 up",
			"ip link set eth1 name " + testbed.PlainInterface + " up",
		}
	}
	ipv4, ipv6, plain := testbed.IPv4, testbed.IPv6, testbed.PlainIPv4
	if node == testbed.Second {
		ipv4, ipv6, plain = testbed.PeerIPv4, testbed.PeerIPv6, testbed.PeerPlainIPv4
	}
	// Otherwise a link that has been down would come back without its IPv6 address.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/all/keep_addr_on_down", []byte("1"), 0); err != nil {
		return err
	}
	for _, line := range append(links,
		"ip link set lo up",
		"ip address add "+ipv4+"/24 dev "+testbed.Interface,
		"ip address add "+ipv6+"/64 nodad dev "+testbed.Interface,
		"ip address add "+plain+"/24 dev "+testbed.PlainInterface,
		"rdma link add "+testbed.Device+" type rxe netdev "+testbed.Interface,
	) {
		if err := run(strings.Fields(line)); err != nil {
			return err
		}
	}
	return nil
}

// useTCP has the kernel make the secrets of its first connections, after which it patches its code.
func useTCP() error {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		l, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			return err
		}
		// The listener resets the connection, which so leaves nothing behind.
		if err := errors.Join(l.Close(), conn.Close()); err != nil {
			return err
		}
	}
	return nil
}

// startCPUs comes after the kernel has patched most of its own code. Under emulation another
// CPU can run a stale copy of the breakpoint that guards a patch, and the kernel then panics.
func startCPUs() error {
	switches, _ := filepath.Glob("/sys/devices/system/cpu/cpu[1-9]*/online") // the pattern is valid
	for _, online := range switches {
		if err := os.WriteFile(online, []byte("1"), 0); err != nil {
			return err
		}
	}
	return nil
}

func runJob() error {
	text, err := os.ReadFile(testbed.CommandFile)
	if err != nil {
		return err
	}
	var commands map[testbed.Node][]string
	if err := json.Unmarshal(text, &commands); err != nil || len(commands[node]) == 0 {
		return fmt.Errorf("%s holds no command for the node %q: %q", testbed.CommandFile, node, text)
	}
	return run(commands[node])
}

func run(command []string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/tmp", os.Stdout, os.Stdout
	cmd.Env = append(os.Environ(), testbed.Env+"=1", "HOME=/tmp")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(command, " "), err)
	}
	return nil
}

func showKernelLog() {
	log := make([]byte, 2048)
	if n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log); err == nil {
		fmt.Printf("--- the end of the kernel's log\n%s", log[:n])
	}
}
