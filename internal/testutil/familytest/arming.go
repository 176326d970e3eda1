package familytest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// Arming tests an adapter whose CQ doorbell has a sequence number and an index,
// which ends at a byte of it.
func Arming(t *testing.T, family emulator.Family, indexEnd int) {
	adapter := &Tap{Family: family}
	p := NewLoopback(t, adapter, verbs.RC, false)
	expect := func(events int, why string) {
		t.Helper()
		require.Equal(t, events, adapter.Events, why)
		adapter.Events = 0
	}
	readEvent := func() {
		require.NoError(t, p.Receives.Wait(t.Context()))
		p.Drain(p.Receives)
	}
	for range 3 { // the sequence number wraps
		require.NoError(t, p.Receives.Arm())
		expect(0, "the queue is empty")
		p.Deliver(1, 0)
		p.Deliver(2, 0)
		expect(1, "one request gives one event")
		require.NoError(t, p.Receives.Arm())
		p.Deliver(3, 0)
		expect(0, "the last event has not been read")
		readEvent()

		p.Deliver(4, 0)
		require.NoError(t, p.Receives.ArmSolicited())
		p.Deliver(5, 0)
		expect(0, "nothing was solicited")
		p.Deliver(6, verbs.Solicited)
		expect(1, "that was solicited")
		readEvent()

		p.Deliver(7, 0)
		require.NoError(t, p.Receives.Arm())
		expect(1, "an entry came between the poll and the request")
		readEvent()

		p.Deliver(8, verbs.Solicited)
		p.Deliver(9, 0)
		require.NoError(t, p.Receives.ArmSolicited())
		expect(1, "so did a solicited one")
		readEvent()
	}

	adapter.Spoil = func(s *Store) { s.Bytes[indexEnd-1]++ }
	require.NoError(t, p.Receives.Arm())
	adapter.Spoil = nil
	p.Deliver(10, 0)
	expect(0, "the doorbell differed from its record")
}
