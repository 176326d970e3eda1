//go:build ibverbs

// With this tag, the check runs the other tests through the bridge. Without it, the test
// binary stays static, and nothing stands in for a back end that fails its self-test.

package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	_ "github.com/rdmaconn/rdmaconn/ibverbs"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const preferenceVariable = "RCONN_IBVERBS"

func init() { roles["say the back end"] = sayTheBackend }

func sayTheBackend(args []string) error {
	conn, err := defaultRoCE.dial(context.Background(), "tcp", args[0])
	if err != nil {
		return err
	}
	if reason := fallback.ReasonOf(conn); reason != nil {
		fmt.Println(reason.Cause, reason, reason.Cause.Advice())
	} else {
		fmt.Println(rconn.Connections()[0].Backend)
	}
	return conn.Close()
}

// mapped returns the file of a library that this process has loaded.
func mapped(t *testing.T, name string) string {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	file := regexp.MustCompile(`/\S*/` + name + `\S*`).Find(maps)
	require.NotNil(t, file, "%s is not loaded", name)
	return string(file)
}

func TestKernelBridgeDrivesTheDevice(t *testing.T) {
	needKernel(t)
	client, _ := defaultRoCE.pair(t)
	assert.Equal(t, "ibverbs", infoOf(t, client).Backend)
	require.NoError(t, testbed.ChosenRDMACore().VerifyProcess(os.Getpid()))
	assert.Contains(t, run(t, "rconn doctor"), "back end   ibverbs")
}

func TestKernelBridgeMeetsOurOwnBackEnd(t *testing.T) {
	needKernel(t)
	l := defaultRoCE.listener(t) // which keeps the device open, and so on the bridge
	t.Setenv(preferenceVariable, "off")
	assert.Equal(t, "rxe\n", startRole(t, "say the back end", l.Addr().String()).finish())
	assert.Equal(t, "ibverbs", infoOf(t, defaultRoCE.accept(t, l)).Backend)

	client, server := localAgent(t, 0).network(testbed.IPv4, testbed.IPv4, rconn.RDMA).pair(t)
	assert.Equal(t, "ibverbs", infoOf(t, client).Backend)
	for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
		sent := inBackground(func() error { _, err := ends[0].Write(noise(1 << 20)); return err })
		requireRead(t, ends[1], noise(1<<20))
		require.NoError(t, sent())
	}
}

func TestKernelBridgeNamesWhatIsMissing(t *testing.T) {
	needKernel(t)
	address := defaultRoCE.listener(t).Addr().String()
	library, provider := mapped(t, "libibverbs.so"), mapped(t, "librxe-rdmav")
	for name, c := range map[string]struct{ file, replacement, cause, text string }{
		"no library":     {library, "/dev/null", "no-libibverbs", "libibverbs cannot be loaded"},
		"an old library": {library, mapped(t, "libnl-3.so"), "no-libibverbs", "libibverbs is too old"},
		"no provider":    {provider, "/dev/null", "no-provider", "no provider for version 2 of kernel driver rxe"},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, syscall.Mount(c.replacement, c.file, "", syscall.MS_BIND, ""))
			defer func() { require.NoError(t, syscall.Unmount(c.file, syscall.MNT_DETACH)) }()
			said := startRole(t, "say the back end", address).finish()
			assert.Regexp(t, "^"+c.cause+" .*"+c.text+".*ibverbs-providers", said)

			// Ours is second best, and the doctor warns of that.
			t.Setenv(preferenceVariable, "all")
			assert.Equal(t, "rxe\n", startRole(t, "say the back end", address).finish())
			assert.Regexp(t, `(?s)back end   rxe.*`+c.text+`.*apt-get install --yes libibverbs1 ibverbs-providers`, run(t, "rconn doctor"))
		})
	}
}

// An alteredKernel is the real one, as our own back ends see it.
type alteredKernel struct {
	uverbs.Kernel
	driver uverbs.DriverID
}

func (k alteredKernel) Devices() ([]uverbs.DeviceInfo, error) {
	devices, err := k.Kernel.Devices()
	for i := range devices {
		devices[i].Driver = k.driver
	}
	return devices, err
}

func (k alteredKernel) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	file, err := k.Kernel.OpenDevice(info)
	return brokenDoorbells{file}, err
}

type brokenDoorbells struct{ uverbs.DeviceFile }

func (brokenDoorbells) Prepare(uverbs.Command, []byte, int) func() error {
	return func() error { return syscall.EIO }
}

func hostWith(driver uverbs.DriverID) verbs.Host {
	return verbs.Host(uverbs.NewHost(alteredKernel{uverbs.Host{}.Kernel(), driver}))
}

func TestKernelBridgeStandsIn(t *testing.T) {
	needKernel(t)
	if !inOwnProcess(t) {
		return
	}
	l := defaultRoCE.listener(t)
	dial := func(driver uverbs.DriverID) net.Conn {
		host := &rdma.Host{Verbs: hostWith(driver)}
		conn, err := defaultRoCE.dial(rdma.WithHost(bounded(t), host), "tcp", l.Addr().String())
		require.NoError(t, err)
		closeAtEnd(t, conn)
		server, err := l.Accept()
		require.NoError(t, err)
		closeAtEnd(t, server)
		renew(t, conn, server)
		for size := 110; size < 140; size++ { // SENDs and writes, which irdma's quirk does not tell apart
			write(t, server, noise(size))
			requireRead(t, conn, noise(size))
		}
		return conn
	}
	t.Setenv(preferenceVariable, "off")
	assert.Equal(t, fallback.SelfTest, fallback.ReasonOf(dial(uverbs.DriverRXE)).Cause)
	assert.Equal(t, fallback.NoBackend, fallback.ReasonOf(dial(uverbs.DriverIRDMA)).Cause)

	t.Setenv(preferenceVariable, "")
	device, err := hostWith(uverbs.DriverRXE).Open(testbed.Device)
	require.NoError(t, err)
	require.Equal(t, "rxe", device.Backend())
	for _, driver := range []uverbs.DriverID{uverbs.DriverRXE, uverbs.DriverIRDMA} {
		conn := dial(driver)
		assert.Nil(t, fallback.ReasonOf(conn), driver)
		assert.Equal(t, "ibverbs", infoOf(t, conn).Backend, driver)
	}

	pd, err := device.AllocPD()
	require.NoError(t, err)
	require.ErrorIs(t, device.SelfTest(bounded(t)), verbs.ErrSelfTest, "its objects are of the first back end")
	require.NoError(t, pd.Close())
	require.NoError(t, device.SelfTest(bounded(t)))
	assert.Equal(t, "ibverbs", device.Backend())
	require.NoError(t, device.Close())

	device, err = hostWith(uverbs.DriverRXE).Open(testbed.Device)
	require.NoError(t, err)
	assert.Equal(t, "ibverbs", device.Backend(), "the failure is remembered")
	require.NoError(t, device.Close())
}

// holds says whether this process has a descriptor or a mapping of a device's file.
func holds(t *testing.T, device uverbs.DeviceInfo) bool {
	listed := startProgram(t, "sh", "-c", fmt.Sprintf("ls -l /proc/%d/fd; cat /proc/%[1]d/maps", os.Getpid())).finish()
	return strings.Contains(listed, "/dev/infiniband/"+device.Node)
}

func TestKernelBridgeLetsGoOfARemovedDevice(t *testing.T) {
	needKernel(t)
	if !inOwnProcess(t) {
		return
	}
	const address = "203.0.113.1"
	run(t, "ip link add brief0 up type dummy")
	run(t, "ip address add "+address+"/24 dev brief0")
	run(t, "rdma link add rxe9 type rxe netdev brief0")
	n := libraryNetwork(address, rconn.RDMA, rconn.Config{}).patient()
	client, server := n.pair(t)
	devices, err := uverbs.Host{}.Kernel().Devices()
	require.NoError(t, err)
	device := devices[slices.IndexFunc(devices, func(d uverbs.DeviceInfo) bool { return d.Name == "rxe9" })]
	require.True(t, holds(t, device))

	run(t, "rdma link delete rxe9") // which waits for us
	write(t, client, farewell)
	requireRead(t, server, farewell)
	assert.Equal(t, rconn.TCP, rconn.TransportOf(client))
	assert.NotNil(t, fallback.ReasonOf(client))
	eventually(t, func() error {
		if holds(t, device) {
			return fmt.Errorf("%s is still open or mapped", device.Node)
		}
		return nil
	})
	run(t, "ip link delete brief0")
}
