package main

import (
	"context"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// withBridge builds a program that imports package ibverbs, and checks that package's pointers.
var withBridge = []string{"-tags=ibverbs", "-gcflags=" + module + "/ibverbs=-d=checkptr"}

// throughBridge are the guest's tests that are repeated with package ibverbs in place of our back ends.
func (o options) throughBridge(kernel testbed.Kernel) []string {
	names := []string{
		"TestKernelBridgeDrivesTheDevice", "TestKernelBridgeMeetsOurOwnBackEnd", "TestKernelBridgeNamesWhatIsMissing",
		"TestKernelBridgeStandsIn", "TestKernelBridgeLetsGoOfARemovedDevice",
		"TestKernelVerbsFeatures", "TestKernelReportsAnOverrunCQ", "TestKernelReportsPortEvents", "TestKernelReadAndWriteAllocateNothing",
	}
	if !o.full {
		return names
	}
	names = append(names, "TestKernelConformance/default", "TestKernelConformance/bare", "TestKernelRstream",
		"TestKernelPingPongsWithC", "TestKernelPingPongsWithCOverSRQs", "TestKernelServerGoesOnAfterDroppingRoot")
	if kernel.HasSIW() {
		names = append(names, "TestKernelIWARP/conformance", "TestKernelIWARP/rstream")
	}
	return names
}

// onceThroughBridge is for a step that repeats others' tests, and needs none of their long runs.
func (o options) onceThroughBridge() options {
	o.bridge, o.full = true, false
	return o
}

func (o options) testBridge(ctx context.Context, kernel testbed.Kernel) error {
	names := o.throughBridge(kernel)
	return o.onceThroughBridge().test(ctx, boot{kernel: kernel, required: names}, "-test.run", exactly(names))
}

func (o options) testBridgeOnCable(ctx context.Context, kernel testbed.Kernel) error {
	names := []string{"TestCableFailover", "TestCableDeviceGoesAndComesBack"}
	return o.onceThroughBridge().test(ctx, boot{kernel: kernel, cable: true, required: names}, "-test.run", exactly(names), "-test.parallel", "64")
}
