package integration

import (
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/rpc"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() { roles["raft node"] = serveRaftNode }

// serveRaftNode prints the address on which it takes the test's calls.
func serveRaftNode([]string) error {
	server := rpc.NewServer()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(err, registerRaftNode(server)); err != nil {
		return err
	}
	fmt.Println(l.Addr())
	control, err := l.Accept()
	if err == nil {
		server.ServeConn(lifeline{control})
	}
	return err
}

func registerRaftNode(server *rpc.Server) error { return server.RegisterName("Raft", new(raftNode)) }

// A raftNode is one member of a hashicorp/raft cluster, with a process to itself.
type raftNode struct {
	raft    *raft.Raft
	streams *raftStreams
	entries entryList
}

// RaftOptions say how a node starts.
type RaftOptions struct {
	// Transport is tried before TCP. TCP itself stands for package net.
	Transport rconn.Transport
	ID        raft.ServerID
	Address   string
	// Dir holds the log and the snapshots, which outlive the process.
	Dir string
	// Timeout is that of heartbeats and elections.
	Timeout time.Duration
}

func (n *raftNode) Start(o RaftOptions, address *string) (err error) {
	network := packageNet
	if o.Transport != rconn.TCP {
		network = libraryNetwork("", o.Transport, rconn.Config{Transports: []rconn.Transport{o.Transport, rconn.TCP}}).patient()
	}
	l, err := network.listen(context.Background(), "tcp", o.Address)
	if err != nil {
		return err
	}
	*address = l.Addr().String()
	n.streams = &raftStreams{Listener: l, dial: network.dial, used: map[rconn.Transport]bool{}}

	snapshots, err := raft.NewFileSnapshotStore(o.Dir, 1, io.Discard) // which makes the directory
	if err != nil {
		return err
	}
	// What a killed process has written is in the page cache.
	store, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(o.Dir, "log"), NoSync: true})
	if err != nil {
		return err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel, config.TrailingLogs = o.ID, "off", 1
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = o.Timeout, o.Timeout, o.Timeout
	const poolSize, ioTimeout = 3, 10 * time.Second // Consul's
	n.raft, err = raft.NewRaft(config, &n.entries, store, store, snapshots, raft.NewNetworkTransport(n.streams, poolSize, ioTimeout, io.Discard))
	return err
}

func (n *raftNode) Bootstrap(servers []raft.Server, _ *struct{}) error {
	return n.raft.BootstrapCluster(raft.Configuration{Servers: servers}).Error()
}

// Commit returns nil only for an entry that a quorum has.
func (n *raftNode) Commit(id int, _ *struct{}) error {
	return n.raft.Apply(raftEntry(id), patience).Error()
}

func (n *raftNode) VerifyLeader(_ struct{}, _ *struct{}) error { return n.raft.VerifyLeader().Error() }

func (n *raftNode) HandOver(to raft.Server, _ *struct{}) error {
	return n.raft.LeadershipTransferToServer(to.ID, to.Address).Error()
}

// Compact leaves a follower that is behind no way to catch up but a snapshot.
func (n *raftNode) Compact(_ struct{}, _ *struct{}) error { return n.raft.Snapshot().Error() }

func (n *raftNode) Applied(_ struct{}, entries *int) error {
	n.entries.mu.Lock()
	defer n.entries.mu.Unlock()
	*entries = len(n.entries.entries)
	return nil
}

// A RaftReport is what a node has applied, and how that came.
type RaftReport struct {
	Digests  [][sha256.Size]byte
	Restores int
	// Transports have brought bytes since the last report.
	Transports []rconn.Transport
	Failovers  uint64
}

func (n *raftNode) Report(_ struct{}, report *RaftReport) error {
	n.entries.mu.Lock()
	defer n.entries.mu.Unlock()
	*report = RaftReport{slices.Clone(n.entries.digests), n.entries.restores, n.streams.takeUsed(), rconn.ProcessMetrics().Failovers}
	return nil
}

// raftEntry has one of 64 sizes, from a few bytes to 32 KiB.
func raftEntry(id int) []byte { return fmt.Append(noise(id%64*(id%64)*8), id) }

// An entryList is the replicated state: every entry, in order.
type entryList struct {
	mu       sync.Mutex
	entries  [][]byte
	digests  [][sha256.Size]byte
	restores int
}

func (l *entryList) Apply(entry *raft.Log) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(entry.Data)
	return nil
}

func (l *entryList) add(entry []byte) {
	l.entries, l.digests = append(l.entries, entry), append(l.digests, sha256.Sum256(entry))
}

func (l *entryList) Snapshot() (raft.FSMSnapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return entrySnapshot(l.entries), nil
}

func (l *entryList) Restore(from io.ReadCloser) error {
	var entries entrySnapshot
	if err := gob.NewDecoder(from).Decode(&entries); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.digests = nil, nil
	l.restores++
	for _, entry := range entries {
		l.add(entry)
	}
	return nil
}

type entrySnapshot [][]byte

func (s entrySnapshot) Persist(sink raft.SnapshotSink) error { return gob.NewEncoder(sink).Encode(s) }
func (entrySnapshot) Release()                               {}

// raftStreams is the raft.StreamLayer. It notes the transport of every Read.
type raftStreams struct {
	net.Listener
	dial dialFunc

	mu   sync.Mutex
	used map[rconn.Transport]bool
}

func (s *raftStreams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.watch(s.dial(ctx, "tcp", string(address)))
}

func (s *raftStreams) Accept() (net.Conn, error) { return s.watch(s.Listener.Accept()) }

func (s *raftStreams) watch(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return raftStream{conn, s}, nil
}

func (s *raftStreams) takeUsed() []rconn.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.used)
	return slices.Sorted(maps.Keys(s.used))
}

type raftStream struct {
	net.Conn
	of *raftStreams
}

func (c raftStream) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.of.mu.Lock()
		defer c.of.mu.Unlock()
		c.of.used[rconn.TransportOf(c.Conn)] = true
	}
	return n, err
}
