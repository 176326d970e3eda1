//go:build linux && amd64

package bridge

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// patience only ends a test that has failed.
const patience = time.Minute

func await[T any](t testing.TB, from <-chan T) (value T) {
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func (r *rig) wait() <-chan error {
	woken := make(chan error, 1)
	go func() { woken <- r.cq.Wait(context.Background()) }()
	return woken
}

// receive reports whether the adapter has sent an event for the message.
func (r *rig) receive(tag emulator.Tag, solicited bool) (notified bool) {
	before := r.adapter.cq.completionEvents
	r.adapter.hearDoorbells()
	r.adapter.complete(emulator.Completion{Receive: true, Tag: tag, Solicited: solicited})
	return r.adapter.cq.completionEvents > before
}

// irdma's provider arms again only if it has seen the event, and bnxt_re's puts it off until a poll.
func TestEachArmingGivesOneEvent(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		for round := range 4 {
			offered := r.offer(verbs.RecvRequest{ID: 1}, verbs.RecvRequest{ID: 2})
			require.NoError(t, r.cq.Arm())
			require.True(t, r.receive(offered[0].Tag, false), "round %d", round)
			if round%2 == 0 {
				require.NoError(t, await(t, r.wait()))
			} else {
				require.NoError(t, r.cq.WaitOnThread(patience))
			}
			require.EqualValues(t, 1, r.pollOne().ID)
			require.False(t, r.receive(offered[1].Tag, false), "round %d", round)
			require.EqualValues(t, 2, r.pollOne().ID)
		}
	})
}

func TestArmingForSolicitedMessages(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		offered := r.offer(verbs.RecvRequest{}, verbs.RecvRequest{})
		woken := r.wait()
		require.NoError(t, r.cq.ArmSolicited())
		require.False(t, r.receive(offered[0].Tag, false))
		require.True(t, r.receive(offered[1].Tag, true))
		require.NoError(t, await(t, woken))
	})
}

// Closing the rig would hang if an event were not acknowledged.
func TestAsynchronousEventsFindTheirObjects(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		ofDevice := make(chan verbs.Event, 1)
		r.device.Watch(func(e verbs.Event) { ofDevice <- e })
		r.adapter.report(verbs.PortDown, 1)
		assert.Equal(t, verbs.Event{Type: verbs.PortDown, Port: 1}, await(t, ofDevice))

		r.adapter.qp.asyncEvents++
		r.adapter.report(verbs.QPAccessError, r.adapter.qp.userHandle)
		assert.Equal(t, verbs.Event{Type: verbs.QPAccessError}, await(t, r.events))

		const cqOverrun = 0
		woken := r.wait()
		r.adapter.cq.asyncEvents++
		r.adapter.report(cqOverrun, r.adapter.cq.userHandle)
		assert.ErrorContains(t, await(t, woken), "overran")
	})
}
