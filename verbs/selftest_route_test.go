package verbs_test

import (
	"context"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The addresses that a crowded port can have.
var (
	unusedGID = netip.IPv6Unspecified()
	ownGID    = netip.MustParseAddr("::ffff:192.0.2.1")
	silentGID = netip.MustParseAddr("::ffff:198.51.100.1") // as in a VRF
	downGID   = netip.MustParseAddr("::ffff:203.0.113.1")  // as on a VLAN that is down
)

// A crowded adapter has 255 ports, each with a long table that starts with gids.
type crowded struct {
	*emulator.Host
	gids                                 []netip.Addr
	portQueries, gidQueries, pkeyQueries atomic.Int32
}

type crowdedFile struct {
	uverbs.DeviceFile
	adapter *crowded
}

func (c *crowded) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	file, err := c.Host.OpenDevice(info)
	return crowdedFile{file, c}, err
}

func (f crowdedFile) QueryGID(_ uint8, index int) (uverbs.GIDEntry, error) {
	if f.adapter.gidQueries.Add(1); index >= len(f.adapter.gids) {
		return uverbs.GIDEntry{}, nil
	}
	return uverbs.GIDEntry{GID: f.adapter.gids[index].As16(), RoCEv2: true}, nil
}

func (f crowdedFile) QueryPKey(port uint8, index int) (uint16, error) {
	f.adapter.pkeyQueries.Add(1)
	return f.DeviceFile.QueryPKey(port, index)
}

func (f crowdedFile) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	switch cmd {
	case uverbs.CmdQueryDevice:
		defer func() { uverbs.View[uverbs.QueryDeviceResponse](response).PhysPortCnt = 255 }()
	case uverbs.CmdQueryPort:
		if f.adapter.portQueries.Add(1); uverbs.View[uverbs.QueryPortRequest](request).PortNum > 1 {
			return nil // all zero: down
		}
		defer func() { uverbs.View[uverbs.QueryPortResponse](response).GIDTblLen = 256 }()
	case uverbs.CmdModifyQP:
		dest := &uverbs.View[uverbs.ModifyQPRequest](request).Dest
		if dest.SGIDIndex = 0; dest.DGID == downGID.As16() {
			return syscall.ENETUNREACH
		}
	}
	return f.DeviceFile.Command(cmd, request, response, private)
}

func openCrowded(t *testing.T, family emulator.Family, gids ...netip.Addr) (*crowded, *verbs.Device) {
	adapter := &crowded{Host: emulate(t, family), gids: gids}
	device, err := verbs.Host(uverbs.NewHost(adapter)).Open(family.Model().Name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	return adapter, device
}

func TestSelfTestNeedsOnlyOneAddressThatWorks(t *testing.T) {
	for name, c := range map[string]struct {
		gids    []netip.Addr
		want    error
		longest time.Duration
	}{
		"after one that is down":   {[]netip.Addr{downGID, ownGID}, nil, 0},
		"after two silent ones":    {[]netip.Addr{silentGID, unusedGID, silentGID, ownGID}, nil, 200 * time.Millisecond},
		"all are down":             {[]netip.Addr{downGID, downGID}, verbs.ErrNoPort, 0},
		"the rest never come back": {[]netip.Addr{downGID, silentGID}, verbs.ErrSelfTest, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, device := openCrowded(t, mlx5.New(), c.gids...)
				start := time.Now()
				require.ErrorIs(t, device.SelfTest(t.Context()), c.want)
				assert.LessOrEqual(t, time.Since(start), c.longest)
			})
		})
	}
}

func TestOpeningAndTestingAskOnlyWhatTheyNeed(t *testing.T) {
	adapter, device := openCrowded(t, mlx5.New(), netip.MustParseAddr("fe80::1"), ownGID)
	require.NoError(t, device.SelfTest(t.Context()))
	assert.LessOrEqual(t, adapter.portQueries.Load(), int32(2))
	assert.EqualValues(t, 2, adapter.gidQueries.Load())
}

func TestLimitedMembershipIsRememberedUntilItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adapter, device := openCrowded(t, mthca.NewArbel())
		require.NoError(t, adapter.SetPartition(0x0001))
		synctest.Wait()
		require.ErrorIs(t, device.SelfTest(t.Context()), verbs.ErrNoPort)
		require.NotZero(t, adapter.pkeyQueries.Swap(0))
		require.ErrorContains(t, device.SelfTest(t.Context()), "full member of no partition")
		assert.Zero(t, adapter.pkeyQueries.Load())

		require.NoError(t, adapter.SetPartition(0x8001))
		synctest.Wait()
		require.NoError(t, device.SelfTest(t.Context()))
	})
}

func TestSelfTestBeginsNoCommandAfterItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kernel := emulate(t, mlx5.New())
		device := open(t, kernel).Device
		kernel.Intercept(func(cmd uverbs.Command) error {
			switch cmd {
			case uverbs.CmdAllocPD, uverbs.CmdRegMR, uverbs.CmdCreateCQ, uverbs.CmdCreateQP, uverbs.CmdModifyQP:
				time.Sleep(time.Second)
			}
			return nil
		})
		for limit := time.Second / 2; limit < 12*time.Second; limit += time.Second {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			start := time.Now()
			require.ErrorIs(t, device.SelfTest(ctx), context.DeadlineExceeded)
			require.Less(t, time.Since(start), limit+time.Second)
			cancel()
		}
	})
}

func TestSecondWaitObeysItsOwnContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cq, err := open(t, emulate(t, mlx5.New())).Device.CreateCQ(1)
		require.NoError(t, err)
		defer cq.Close()
		go cq.Wait(t.Context()) //nolint:errcheck // it is only there to be first
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, cq.Wait(ctx), context.DeadlineExceeded)
	})
}
