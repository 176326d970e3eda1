//go:build linux && amd64

package bridge

import (
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// failing returns a fault for the steps from first to last, counted from 0.
func failing(first, last int, errno syscall.Errno) func(string) error {
	step := -1
	return func(string) error {
		if step++; step >= first && step <= last {
			return errno
		}
		return nil
	}
}

// Some providers leak when they fail, so the bridge is held to what a program in C leaves.
func TestAProviderThatFailsToOpenLeavesNothingOfOurs(t *testing.T) {
	forEach(t, knownCards, func(t *testing.T, c *card) {
		steps, _ := warmUp(t, c)
		require.GreaterOrEqual(t, len(steps), 4, "a file, a context, a mapping and a query")
		for first, step := range steps {
			// A provider may get by without one step, but not without all the rest.
			for last, errno := range map[int]syscall.Errno{first: syscall.ENOMEM, 1000: syscall.EIO} {
				name := fmt.Sprintf("%v from step %d (%s) to %d", errno, first, step, last)
				k := newKernel(t, c)

				var opensInC bool
				k.fault = failing(first, last, errno)
				inC := leftBy(t, func() { opensInC = reference().openAndClose(k.info.Name) })
				require.False(t, opensInC && last > first, name)

				k.fault = failing(first, last, errno)
				ours := leftBy(t, func() {
					device, err := k.open()
					if opensInC {
						require.NoError(t, err, name)
						require.NoError(t, device.Close(), name)
					} else {
						require.ErrorIs(t, err, verbs.ErrProvider, name)
					}
				})
				if inC != (holdings{}) {
					t.Logf("%s: the provider leaves %+v", name, inC)
					assert.InDelta(t, inC.CBytes, ours.CBytes, leastAllocation/2, name)
					ours.CBytes = inC.CBytes
				}
				assert.Equal(t, inC, ours, name)
			}
		}
	})
}

// irdma's leaves the device's file open each time.
func TestAProviderThatKeepsFailingIsSeldomAsked(t *testing.T) {
	k := newKernel(t, e810)
	synctest.Test(t, func(t *testing.T) {
		var tries int
		k.fault = func(step string) error {
			if step != "open" {
				return syscall.EIO
			}
			tries++
			return nil
		}
		const outage = 1000 * time.Second
		for range 200 {
			_, err := k.open()
			require.ErrorIs(t, err, verbs.ErrProvider)
			require.ErrorIs(t, err, syscall.EIO)
			time.Sleep(outage / 200)
		}
		assert.LessOrEqual(t, tries, 10)

		k.fault = func(string) error { return syscall.EMFILE }
		time.Sleep(outage)
		_, err := k.open()
		require.ErrorIs(t, err, syscall.EMFILE, "it is asked again after as long as it has been failing")

		k.fault = func(string) error { return syscall.ENXIO }
		_, err = k.open()
		require.ErrorIs(t, err, syscall.ENXIO, "and at once after a lack of descriptors")
	})
}

func TestAnObjectThatCannotBeMadeLeavesNothing(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		opening, building := warmUp(t, c)
		for i, step := range building {
			k, r := newKernel(t, c), &rig{t: t}
			k.fault = failing(len(opening)+i, len(opening)+i, syscall.ENOSPC)
			left := leftBy(t, func() {
				require.ErrorIs(t, r.build(k, capacity), syscall.ENOSPC, "step %d (%s)", i, step)
				require.NoError(t, r.close())
			})
			// irdma's provider registers a CQ's ring and then its shadow area, which it keeps if that fails.
			if c == e810 && step == commandStep(uverbs.CmdRegMR) && building[i-1] == step {
				assert.LessOrEqual(t, left.CBytes, irdmaShadowSize+leastAllocation)
				left.CBytes = 0
			}
			assert.Zero(t, left, "step %d (%s)", i, step)
		}
	})
}

func TestARemovedDeviceFailsAllAndLeavesNothing(t *testing.T) {
	forEach(t, knownCards, func(t *testing.T, c *card) {
		warmUp(t, c)
		k, r := newKernel(t, c), &rig{t: t}
		assert.Zero(t, leftBy(t, func() {
			r.mustBuild(k, capacity)
			ofDevice := make(chan verbs.Event, 1)
			r.device.Watch(func(e verbs.Event) { ofDevice <- e })
			woken := r.wait()

			k.fault = func(string) error { return syscall.EIO }
			r.adapter.report(verbs.DeviceFatal, 0)
			assert.Equal(t, verbs.DeviceFatal, await(t, ofDevice).Type)
			assert.Equal(t, verbs.DeviceFatal, await(t, r.events).Type)
			require.ErrorContains(t, await(t, woken), verbs.DeviceFatal.String())
			_, err := r.cq.Poll(make([]verbs.Completion, 1))
			require.ErrorContains(t, err, verbs.DeviceFatal.String())

			require.ErrorIs(t, r.qp.Fail(), syscall.EIO)
			_, err = r.device.AllocPD()
			require.ErrorIs(t, err, syscall.EIO)
			_, err = r.device.CreateCQ(1)
			require.ErrorIs(t, err, syscall.EIO)
			_, err = r.pd.Alloc(1, 0)
			require.ErrorIs(t, err, syscall.EIO)
			_, err = k.open()
			require.ErrorIs(t, err, verbs.ErrProvider)
			require.NoError(t, r.close())
		}))
	})
}

func TestADeviceWithNoProvider(t *testing.T) {
	warmUp(t, e810)
	k := newKernel(t, unknown)
	assert.Zero(t, leftBy(t, func() {
		_, err := k.open()
		require.ErrorIs(t, err, verbs.ErrNoProvider)
	}))
}
