package verbs_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// twoPaths are connected by a port's first LID, and can be by its second.
type twoPaths struct {
	*testing.T
	kernel          *emulator.Host
	a, b            *verbstest.End
	primary, second verbs.AlternatePath
	events          [2][]verbs.EventType
}

func withTwoPaths(t *testing.T, test func(*twoPaths)) {
	synctest.Test(t, func(t *testing.T) {
		p := &twoPaths{T: t, kernel: emulate(t, mthca.NewArbel())}
		r := open(t, p.kernel)
		var configs [2]verbs.QPConfig
		for i := range configs {
			configs[i] = verbs.QPConfig{SignalAll: true, OnEvent: func(e verbs.Event) { p.events[i] = append(p.events[i], e.Type) }}
		}
		p.a, p.b = r.ConnectedEnds(configs[0], configs[1])
		p.primary = verbs.AlternatePath{Path: r.Path, AckTimeout: 18}
		p.second = verbs.AlternatePath{Path: verbs.Path{Port: 1, DestLID: r.Path.DestLID + 1, SourcePathBits: 1}, AckTimeout: 10}
		test(p)
	})
}

func (p *twoPaths) write() verbs.Status {
	p.a.Send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte{1}, Remote: p.b.Memory.Remote(0)})
	defer synctest.Wait() // for the events
	return verbstest.Next(p, p.a.CQ).Status
}

func (p *twoPaths) query(end *verbstest.End) verbs.QPInfo {
	info, err := end.Query()
	require.NoError(p, err)
	return info
}

func (p *twoPaths) arm(ofA, ofB verbs.AlternatePath) {
	require.NoError(p, p.a.SetAlternatePath(ofA))
	require.NoError(p, p.b.SetAlternatePath(ofB))
	require.Equal(p, verbs.AlternateSet, p.query(p.a).Migration)
	require.ErrorIs(p, p.a.Migrate(), verbs.ErrState)
	require.Equal(p, verbs.Success, p.write())
	info := p.query(p.a)
	require.Equal(p, verbs.AlternateArmed, info.Migration)
	require.Equal(p, ofA, info.Alternate)
}

func (p *twoPaths) requireOn(path verbs.AlternatePath, events ...verbs.EventType) {
	for i, end := range []*verbstest.End{p.a, p.b} {
		info := p.query(end)
		require.Equal(p, path.Path, info.Recv.Path)
		require.Equal(p, path.AckTimeout, info.Send.AckTimeout)
		require.Equal(p, verbs.NoAlternate, info.Migration)
		require.Equal(p, events, p.events[i])
	}
}

func TestConnectionOutlivesItsPathOnlyWithAnAlternate(t *testing.T) {
	withTwoPaths(t, func(p *twoPaths) {
		p.arm(p.second, p.second)
		p.kernel.LoseLID(p.primary.Path.DestLID)
		require.Equal(p, verbs.Success, p.write())
		p.requireOn(p.second, verbs.PathMigrated)

		p.kernel.LoseLID(p.second.Path.DestLID)
		assert.Equal(p, verbs.RetriesExceeded, p.write())
	})
}

func TestMigrateThereAndBack(t *testing.T) {
	withTwoPaths(t, func(p *twoPaths) {
		var events []verbs.EventType
		for _, next := range []verbs.AlternatePath{p.second, p.primary} {
			p.arm(next, next)
			require.NoError(p, p.a.Migrate())
			require.Equal(p, verbs.Success, p.write())
			events = append(events, verbs.PathMigrated)
			p.requireOn(next, events...)
		}
	})
}

func TestPeerReportsAnAlternateThatIsNotItsOwn(t *testing.T) {
	withTwoPaths(t, func(p *twoPaths) {
		p.arm(p.second, p.primary)
		require.NoError(p, p.a.Migrate())
		assert.Equal(p, verbs.RetriesExceeded, p.write())
		assert.Contains(p, p.events[1], verbs.PathMigrationFailed)
	})
}

func TestBadAlternatesAreNamed(t *testing.T) {
	r := open(t, emulate(t, mthca.NewTavor()))
	good := verbs.AlternatePath{Path: r.Path}
	require.ErrorIs(t, r.NewEnd(verbs.QPConfig{}).SetAlternatePath(good), verbs.ErrState)
	a, datagrams := r.ConnectedEnds(verbs.QPConfig{}, verbs.QPConfig{Type: verbs.UD})
	require.ErrorIs(t, datagrams.SetAlternatePath(good), verbs.ErrInvalid)
	require.ErrorIs(t, a.Migrate(), verbs.ErrState)
	for complaint, bad := range map[string]verbs.AlternatePath{
		"Path.Port is 2":     {Path: verbs.Path{Port: 2, DestLID: 1}},
		"needs a DestLID":    {Path: verbs.Path{Port: 1}},
		"ServiceLevel is 16": {Path: verbs.Path{Port: 1, DestLID: 1, ServiceLevel: 16}},
		"AckTimeout is 32":   {Path: r.Path, AckTimeout: 32},
	} {
		err := a.SetAlternatePath(bad)
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.ErrorContains(t, err, complaint)
	}
	require.NoError(t, a.Close())
	require.ErrorIs(t, a.SetAlternatePath(good), verbs.ErrClosed)
	require.ErrorIs(t, errorOf(a.Query()), verbs.ErrClosed)
}
