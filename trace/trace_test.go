package trace

// These tests load nothing into the kernel. Those that do are in package
// integration, and run in guests.

import (
	"encoding/binary"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestTheLibraryLinksNoEBPF(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", "../rconn", "../listener", "../rconntest").Output()
	require.NoError(t, err)
	assert.Contains(t, string(imports), "rdmaconn/verbs")
	assert.NotContains(t, string(imports), "ebpf")
}

func TestRecordDecodesAsItIsLaidOut(t *testing.T) {
	assert.EqualValues(t, slotOf(&layout).size, binary.Size(layout))
	assert.Zero(t, binary.Size(layout)%8, "programs clear it by words")
	assert.Len(t, layout.Data, 255, "the verifier bounds DataLength by its type")
}

func TestRingSize(t *testing.T) {
	for asked, want := range map[int]int{0: 4 << 20, 1: os.Getpagesize(), 1 << 20: 1 << 20, 1<<20 + 1: 2 << 20} {
		assert.EqualValues(t, want, Config{BufferSize: asked}.ringSize())
	}
}

func TestFilters(t *testing.T) {
	e := Event{
		PID: 7, Process: "fifteen-letters",
		Local: netip.MustParseAddrPort("192.0.2.1:1"), Remote: netip.MustParseAddrPort("192.0.2.2:2"),
	}
	for config, want := range map[Config]bool{
		{}: true, {Port: 1}: true, {Port: 2}: true, {PID: 7}: true, {Process: "fifteen-letters-and-more"}: true,
		{Port: 3}: false, {PID: 8}: false, {Process: "fifteen"}: false, {Port: 1, PID: 8}: false,
	} {
		assert.Equal(t, want, config.keeps(e), config)
	}
}

func TestPlacesFollowPointersAndAnonymousMembers(t *testing.T) {
	word := &btf.Int{Size: 4}
	inner := &btf.Struct{Name: "inner", Size: 16, Members: []btf.Member{
		{Name: "flag", Type: word, BitfieldSize: 1},
		{Offset: 64, Type: &btf.Struct{Members: []btf.Member{{Name: "number", Offset: 32, Type: word}}}},
	}}
	outer := &btf.Struct{Name: "outer", Members: []btf.Member{
		{Name: "next", Offset: 128, Type: &btf.Typedef{Type: &btf.Pointer{Target: &btf.Const{Type: inner}}}},
	}}
	find := func(string, string) (*btf.Struct, error) { return outer, nil }
	next := argument(2).as("module", "outer").dot("next")

	got, err := next.dot("number").resolve(find)
	require.NoError(t, err)
	assert.Equal(t, route{argument: 2, offsets: []int32{16, 12}, size: 4}, got)
	got, err = next.target().resolve(find)
	require.NoError(t, err)
	assert.Equal(t, route{argument: 2, offsets: []int32{16, 0}, size: 16}, got)

	for _, name := range []string{"gone", "flag"} {
		_, err = next.dot(name).resolve(find)
		require.EqualError(t, err, "this kernel's inner has no plain member "+name)
	}
}

// A script feeds records to a tracker, a microsecond apart.
type script struct {
	*tracker
	now uint64
}

func newScript() *script {
	return &script{tracker: newTracker(func(stamp uint64) time.Time { return time.Unix(0, int64(stamp)) }, nil)}
}

// hit returns the zero Event if there is none.
func (s *script) hit(name string, r record) Event {
	s.now += 1000
	r.Time = s.now
	r.Probe = uint32(slices.IndexFunc(probes, func(p probe) bool { return p.tracepoint == name || p.function == name }))
	e, _ := s.follow(&r)
	return e
}

func TestAnAddressThatTheKernelReusesIsANewConnection(t *testing.T) {
	s := newScript()
	assert.Equal(t, 1, s.hit("rdma_resolve_addr", record{ID: 8}).Connection)
	assert.Equal(t, time.Microsecond, s.hit("cm_send_req", record{ID: 8, QP: 5}).Elapsed)
	// Its closing is lost.
	assert.Equal(t, 2, s.hit("rdma_resolve_addr", record{ID: 8}).Connection)
	assert.Equal(t, 2, s.hit("cm_id_destroy", record{ID: 8}).Connection)
	assert.Equal(t, 2, s.hit("icm_send_rej", record{ID: 8}).Connection)
	assert.Empty(t, s.open)
	assert.Empty(t, s.byQP)
}

func TestADuplicateRequestIsNoRejection(t *testing.T) {
	s := newScript()
	assert.Zero(t, s.hit("icm_issue_rej", record{Thread: 1}))
	assert.Zero(t, s.hit("icm_no_listener_err", record{Thread: 2}))
	assert.Equal(t, RejectionSent, s.hit("icm_no_listener_err", record{Thread: 1}).Step)
	assert.Zero(t, s.hit("icm_no_listener_err", record{Thread: 1}))
}

func TestHintsToAConnectionAreNoFailures(t *testing.T) {
	s := newScript()
	assert.Equal(t, Established, s.hit("cm_send_rtu", record{ID: 8, QP: 5}).Step)
	assert.Zero(t, s.hit("cm_event_handler", record{ID: 8, Kind: uint32(uverbs.CMUnreachable), Status: -110}))
	assert.Zero(t, s.hit("cm_event_handler", record{ID: 8, Kind: uint32(uverbs.CMAddrChange)}))
}

// No device of the test bed raises these.
func TestEventsOfAdapters(t *testing.T) {
	s := newScript()
	s.hit("cm_send_req", record{ID: 8, QP: 5, KernelOwner: [32]byte{'n', 'f', 's'}})
	fatal := s.hit("ib_uverbs_qp_event_handler", record{QP: 5, Kind: uint32(verbs.QPFatal)})
	assert.Equal(t, []any{QPError, 1, "nfs", "the queue pair failed"}, []any{fatal.Step, fatal.Connection, fatal.Process, fatal.Reason})
	assert.Zero(t, s.hit("ib_uverbs_qp_event_handler", record{QP: 5, Kind: uint32(verbs.QPDrained)}))

	failed := s.hit("cm_event_handler", record{ID: 8, Kind: uint32(uverbs.CMUnreachable), Status: -110})
	assert.Equal(t, Failed, failed.Step)
	assert.Contains(t, failed.Reason, "the peer did not answer: ")
	assert.Equal(t, "InfiniBand reject reason 99", s.hit("cm_event_handler", record{ID: 8, Kind: uint32(uverbs.CMRejected), Status: 99}).Reason)
}

func TestEachLossIsToldOnce(t *testing.T) {
	s := newScript()
	var told []uint64
	for _, total := range []uint64{0, 3, 3, 2, 7} {
		if e, ok := s.loss(nil, total); ok {
			told = append(told, e.Lost)
		}
	}
	assert.Equal(t, []uint64{3, 4}, told)
}
