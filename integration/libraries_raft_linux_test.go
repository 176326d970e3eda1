package integration

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestRaftKeepsWhatItCommitted(t *testing.T) {
	for name, transport := range map[string]rconn.Transport{withPackageNet: rconn.TCP, "shm": rconn.SHM} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const host = "127.0.0.15" // where no other test takes the port of the node that is down
			c := &raftCluster{t: t, transport: transport, timeout: 500 * time.Millisecond, rest: 10 * time.Millisecond}
			c.form(c.addLocal(host), c.addLocal(host), c.addLocal(host))
			c.killLeader()
			c.restartKilled()
			c.finish()
		})
	}
}

// Once the leader is dead, every quorum spans the lane that has lost RoCE.
func TestCableRaftKeepsWhatItCommitted(t *testing.T) {
	far := farAgent(t)
	requireNoQueuePairsLeft(t, far)
	for name, transport := range map[string]rconn.Transport{withPackageNet: rconn.TCP, "Soft-RoCE": rconn.RDMA} {
		t.Run(name, func(t *testing.T) {
			l := newLane(t, far)
			t.Parallel()
			c := &raftCluster{t: t, transport: transport, timeout: time.Second, rest: 100 * time.Millisecond}
			across := c.add(farAgent(t).Control, l.farHost)
			c.form(c.addLocal(l.nearHost), c.addLocal(l.nearHost), across)

			restoreNear, restoreFar := l.dropArriving(t, run, roceOnly), l.dropAtFarEnd(t, roceOnly)
			c.awaitReplication()
			c.killLeader()
			across.report()
			c.awaitReplication()
			duringCut := across.report()
			assert.Equal(t, []rconn.Transport{rconn.TCP}, duringCut.Transports)
			assert.Equal(t, transport == rconn.RDMA, duringCut.Failovers > 0, "whether a trunk has moved")

			restoreNear()
			restoreFar()
			c.restartKilled()
			c.finish()
		})
	}
}

// A raftCluster is three processes, and writers that commit entries throughout.
type raftCluster struct {
	t         *testing.T
	transport rconn.Transport
	timeout   time.Duration // of heartbeats and elections
	rest      time.Duration // between a writer's entries

	members []*raftMember // the first is the one to be killed
	stop    func()        // the writers

	mu        sync.Mutex
	committed []int
}

// A raftMember is the test's hold on a raftNode.
type raftMember struct {
	t       *testing.T
	options RaftOptions
	control atomic.Pointer[rpc.Client]
	process *process // nil in the far guest
}

func (c *raftCluster) newMember(host string) *raftMember {
	dir := filepath.Join(c.t.TempDir(), "raft")
	return &raftMember{t: c.t, options: RaftOptions{c.transport, raft.ServerID(dir), net.JoinHostPort(host, "0"), dir, c.timeout}}
}

func (c *raftCluster) add(control *rpc.Client, host string) *raftMember {
	m := c.newMember(host)
	m.start(control)
	return m
}

func (c *raftCluster) addLocal(host string) *raftMember {
	m := c.newMember(host)
	m.startProcess()
	return m
}

func (m *raftMember) startProcess() {
	m.process = startRole(m.t, "raft node")
	control, err := rpc.Dial("tcp", m.process.line())
	require.NoError(m.t, err)
	m.t.Cleanup(func() { _ = control.Close() })
	m.start(control)
}

// start keeps the port, for a restart.
func (m *raftMember) start(control *rpc.Client) {
	var address string
	require.NoError(m.t, inBackground(func() error { return control.Call("Raft.Start", m.options, &address) })())
	m.options.Address = address
	m.control.Store(control)
}

func (m *raftMember) call(method string, request, reply any) error {
	return inBackground(func() error { return m.control.Load().Call("Raft."+method, request, reply) })()
}

func (m *raftMember) server() raft.Server {
	return raft.Server{ID: m.options.ID, Address: raft.ServerAddress(m.options.Address)}
}

func (m *raftMember) report() (report RaftReport) {
	require.NoError(m.t, m.call("Report", struct{}{}, &report))
	return report
}

// form returns when the cluster is at work, on its transport.
func (c *raftCluster) form(members ...*raftMember) {
	c.members = members
	var servers []raft.Server
	for _, m := range members {
		servers = append(servers, m.server())
	}
	require.NoError(c.t, members[0].call("Bootstrap", servers, nil))
	c.startWriters()
	c.makeFirstLead()
	c.awaitReplication()
	for _, m := range members {
		used := m.report().Transports
		require.Contains(c.t, used, c.transport)
		if c.transport != rconn.RDMA { // whose dials rightly take TCP if a busy guest is seconds late with its proof
			require.Len(c.t, used, 1)
		}
	}
}

func (c *raftCluster) startWriters() {
	var (
		writers sync.WaitGroup
		ids     atomic.Int32
		stopped atomic.Bool
	)
	for range 4 {
		writers.Go(func() {
			for leader := 0; !stopped.Load(); time.Sleep(c.rest) {
				// After an error an entry may be in the log or not, so it is never offered again.
				id := int(ids.Add(1))
				if c.members[leader].call("Commit", id, nil) != nil {
					leader = (leader + 1) % len(c.members)
					continue
				}
				c.mu.Lock()
				c.committed = append(c.committed, id)
				c.mu.Unlock()
			}
		})
	}
	c.stop = func() {
		stopped.Store(true)
		writers.Wait()
	}
	c.t.Cleanup(c.stop)
}

func (c *raftCluster) commits() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.committed)
}

// awaitReplication waits for new commits, and until the last member has applied as many.
func (c *raftCluster) awaitReplication() {
	c.t.Helper()
	want := c.commits() + 16
	eventually(c.t, func() error {
		var applied int
		if err := c.members[2].call("Applied", struct{}{}, &applied); err != nil {
			return err
		}
		if commits := c.commits(); min(commits, applied) < want {
			time.Sleep(c.rest)
			return fmt.Errorf("%d entries are committed and %d applied, of %d", commits, applied, want)
		}
		return nil
	})
}

func (c *raftCluster) makeFirstLead() {
	first := c.members[0]
	eventually(c.t, func() error {
		err := first.call("VerifyLeader", struct{}{}, nil)
		if err != nil {
			for _, other := range c.members[1:] {
				err = errors.Join(err, other.call("HandOver", first.server(), nil))
			}
			time.Sleep(c.rest)
		}
		return err
	})
}

// killLeader returns when the others commit without it.
func (c *raftCluster) killLeader() {
	c.makeFirstLead()
	leader := c.members[0].process
	leader.kill()
	require.ErrorContains(c.t, leader.cmd.Wait(), "signal: killed")
	c.awaitReplication()
}

func (c *raftCluster) restartKilled() {
	for _, survivor := range c.members[1:] {
		require.NoError(c.t, survivor.call("Compact", struct{}{}, nil))
	}
	c.members[0].startProcess()
	c.awaitReplication()
}

// finish requires the same entries on every member, with all that were committed among them.
func (c *raftCluster) finish() {
	c.stop()
	restarted := c.members[0]
	var (
		last       RaftReport
		transports []rconn.Transport
	)
	eventually(c.t, func() error {
		time.Sleep(c.rest)
		last = restarted.report()
		transports = append(transports, last.Transports...)
		for _, m := range c.members[1:] {
			if theirs := m.report().Digests; !slices.Equal(last.Digests, theirs) {
				return fmt.Errorf("the members differ, with %d and %d entries", len(last.Digests), len(theirs))
			}
		}
		return nil
	})
	for _, id := range c.committed {
		require.True(c.t, slices.Contains(last.Digests, sha256.Sum256(raftEntry(id))), "entry %d was committed, and is lost", id)
	}
	assert.Positive(c.t, last.Restores, "snapshots that the restarted member took")
	assert.Contains(c.t, transports, c.transport)
	c.t.Logf("%d entries were committed; the restarted member used %v", len(c.committed), slices.Compact(transports))
}
