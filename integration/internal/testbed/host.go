package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// packages are the Debian packages that the test bed and its peers need.
var packages = []string{
	"cpio", "kmod", "xz-utils", "qemu-system-x86",
	"iproute2", "rdmacm-utils", "ibverbs-utils",
	// For the comparison with the vendors' providers, and the arm64 assembly.
	"ibverbs-providers", "libibverbs-dev", "qemu-user",
	// For the race detector, and the comparison with the kernel's headers.
	"gcc", "libc6-dev", "linux-libc-dev",
	// For the siw module.
	"make", "libelf1",
	// For the benchmarks.
	"perftest", "librdmacm-dev",
	"git",
	// Peers under librspreload. None starts a service.
	"curl", "civetweb", "socat",
	// Servers for real clients. Redis's program comes with its tools, and no service.
	"redis-tools", postgreSQL,
}

// toolTimeout bounds one run of a host tool; the slowest are downloads.
const toolTimeout = 15 * time.Minute

// Install installs those of the test bed's Debian packages that are missing.
func Install(ctx context.Context) error {
	if _, err := exec.LookPath("dpkg-query"); err != nil {
		return fmt.Errorf("the test bed needs a Debian host: %w", err)
	}
	var missing []string
	for _, name := range packages {
		state, err := tool(ctx, "", "dpkg-query", "--show", "--showformat=${db:Status-Status}", name)
		if err != nil || state != "installed" {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := aptGet(ctx, "update"); err != nil {
		return err
	}
	install := func() error {
		return aptGet(ctx, append([]string{"install", "--no-install-recommends"}, missing...)...)
	}
	if slices.Contains(missing, postgreSQL) {
		return withoutCluster(ctx, install)
	}
	return install()
}

// aptGet runs apt-get as root.
func aptGet(ctx context.Context, args ...string) error {
	return asRoot(ctx, append([]string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"}, args...)...)
}

func asRoot(ctx context.Context, command ...string) error {
	if os.Geteuid() != 0 {
		command = append([]string{"sudo"}, command...)
	}
	_, err := tool(ctx, "", command...)
	return err
}

// tool runs a command in dir and returns its standard output.
func tool(ctx context.Context, dir string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()

	program := command[0]
	if _, err := exec.LookPath(program); err != nil {
		program = "/usr/sbin/" + program // kmod's tools are not on a user's PATH
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, command[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, &stderr)
	}
	return string(out), nil
}
