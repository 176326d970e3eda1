package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// A Job is what one boot of a guest runs.
type Job struct {
	Kernel Kernel
	// RDMACore is the version whose programs and libraries the commands find. Empty is the usual one.
	RDMACore RDMACore
	// Programs is a directory whose files appear in the guest's BinDir.
	Programs string
	// Command is run as root. The job passes if it exits with status 0.
	Command []string
	// PeerCommand, if there is one, is run in a second guest at the other end of
	// the cables. It must go on until that guest is switched off, when Command ends.
	PeerCommand []string
	// SMC loads the kernel's own sockets over RDMA, and leaves siw out.
	SMC bool
	// Timeout bounds the whole life of the guest, its boot included.
	Timeout time.Duration
	// Console takes all that the guests print. The second one's lines start with "peer: ".
	Console io.Writer
}

// Run boots the guests and runs the job in them. The working directory must be
// inside this module, from which the guest's first process is built.
func (j Job) Run(ctx context.Context) error {
	image, err := cachedImage(ctx, j.Kernel, j.SMC)
	if err != nil {
		return fmt.Errorf("building the image of Linux %s: %w", j.Kernel, err)
	}
	rdmaCore, err := j.RDMACore.Install(ctx)
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "rdmaconn-guest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)

	m := machines{image: image, rdmaCore: rdmaCore, work: work}
	if err := j.pack(ctx, m); err != nil {
		return fmt.Errorf("packing the guest's files: %w", err)
	}

	ctx, cancel := context.WithTimeoutCause(ctx, j.Timeout, fmt.Errorf("the guest did not finish in %v", j.Timeout))
	defer cancel()
	if len(j.PeerCommand) > 0 {
		return m.bootPair(ctx, j.Console)
	}
	return m.boot(ctx, Alone, j.Console, nil)
}

// machines is what the guests of one job boot from.
type machines struct {
	image    image
	rdmaCore Installation
	work     string
}

func (m machines) initramfs() string { return filepath.Join(m.work, "initramfs") }

// boot runs one guest to its end. Each plug becomes a network interface.
func (m machines) boot(ctx context.Context, node Node, console io.Writer, plugs []*os.File) error {
	verdictFile := filepath.Join(m.work, "verdict-"+string(node))
	cores := "1" // for each of two, so that a small host can run both at once
	if node == Alone {
		cores = "2"
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-accel", accelerator(), "-cpu", "max", "-smp", cores, "-m", "4G",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "stdio", "-serial", "file:"+verdictFile,
		"-kernel", m.image.kernel(), "-initrd", m.initramfs(),
		// Only a dying kernel speaks on the console, and a panic ends the guest.
		// The kernel's checks of its timers fail whenever the host is busy.
		// guestinit starts the other CPUs.
		"-append", "console=ttyS0 loglevel=2 panic=-1 mitigations=off no_timer_check tsc=reliable maxcpus=1 "+clockRate()+" "+NodeEnv+"="+string(node),
		"-virtfs", share("/usr", UsrTag),
	)
	if m.rdmaCore.Prefix != "" {
		qemu.Args = append(qemu.Args, "-virtfs", share(m.rdmaCore.Prefix, RDMACoreTag))
	}
	qemu.Args, qemu.ExtraFiles = append(qemu.Args, networkCards(node, len(plugs))...), plugs
	qemu.Stdout, qemu.Stderr = console, console
	if err := qemu.Run(); err != nil {
		return errors.Join(context.Cause(ctx), fmt.Errorf("qemu: %w", err))
	}
	return readVerdict(verdictFile)
}

func share(dir, tag string) string {
	return "local,path=" + strings.ReplaceAll(dir, ",", ",,") + ",readonly=on,security_model=none,multidevs=remap,mount_tag=" + tag
}

func readVerdict(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	switch verdict := strings.TrimSpace(string(text)); verdict {
	case Passed:
		return nil
	case "":
		return errors.New("the guest stopped before its job had ended")
	default:
		return errors.New("in the guest: " + verdict)
	}
}

// pack lays out the guest's root directory and archives it.
func (j Job) pack(ctx context.Context, m machines) error {
	root := filepath.Join(m.work, "root")
	for to, from := range map[string]string{
		ModuleDir:           m.image.modules(),
		BinDir:              j.Programs,
		"/etc/libibverbs.d": "/etc/libibverbs.d",
	} {
		if err := os.CopyFS(filepath.Join(root, to), os.DirFS(from)); err != nil {
			return err
		}
	}
	for file, value := range map[string]any{
		CommandFile:  map[Node][]string{Alone: j.Command, First: j.Command, Second: j.PeerCommand},
		RDMACoreFile: m.rdmaCore,
	} {
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(root, file), text, 0o644); err != nil {
			return err
		}
	}
	if _, err := tool(ctx, "", "env", "CGO_ENABLED=0", "go", "build", "-o", filepath.Join(root, "init"),
		"github.com/rdmaconn/rdmaconn/integration/internal/testbed/guestinit"); err != nil {
		return err
	}
	// Tests run these programs as other users too, whatever the host's umask.
	const archiveAll = `chmod -R a+rX . && find . | cpio --create --quiet --format=newc --owner=0:0 >"$0"`
	_, err := tool(ctx, root, "sh", "-c", archiveAll, m.initramfs())
	return err
}

// clockRate tells the guest how fast the time stamp counter runs, which it shares
// with the host. On a busy host its own measurement can be wrong tenfold, and then
// so is every timeout.
func clockRate() string {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	_, rest, _ := strings.Cut(string(cpu), "bogomips")
	var twiceMHz float64
	if _, err := fmt.Sscanf(strings.TrimLeft(rest, " \t:"), "%f", &twiceMHz); err != nil {
		return ""
	}
	return fmt.Sprintf("tsc_early_khz=%.0f", twiceMHz*500)
}

// accelerator picks KVM where it works. Some virtual machines have /dev/kvm on
// a CPU that cannot run guests, so the CPU is asked too.
func accelerator() string {
	const emulation = "tcg,thread=multi"
	cpu, err := os.ReadFile("/proc/cpuinfo")
	if err != nil || !strings.Contains(string(cpu), " vmx") && !strings.Contains(string(cpu), " svm") {
		return emulation
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return emulation
	}
	_ = kvm.Close()
	return "kvm"
}
