package integration

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The peers here are the ping-pong programs of ibverbs-utils, as clients. Over
// TCP they send a line for each queue pair, read as many, and say "done".
const (
	pingPongLine   = "%04x:%06x:%06x:%032x\x00" // LID, QP number, PSN, GID
	pingPongRounds = 200
)

// A pingPongQP is one of the program's queue pairs.
type pingPongQP struct {
	number verbs.QPNumber
	psn    verbs.PSN
}

// meetPingPong starts a program and connects our ends to its queue pairs. It
// calls prepare before the program can send.
func meetPingPong(t *testing.T, r *verbstest.Rig, ends []*verbstest.End, prepare func([]pingPongQP), program string, args ...string) *process {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer l.Close()
	require.NoError(t, l.SetDeadline(time.Now().Add(patience)))
	peer := startProgram(t, program, append(args, "--events", "--ib-dev", testbed.Device, "--port", portOf(l.Addr()),
		"--gid-idx", strconv.Itoa(int(r.Path.SourceGIDIndex)), "--iters", strconv.Itoa(pingPongRounds), "127.0.0.1")...)
	conn, err := l.Accept()
	require.NoError(t, err)
	defer conn.Close()
	renew(t, conn)
	peer.requireRDMACore()

	var reply []byte
	theirs := make([]pingPongQP, len(ends))
	for i, end := range ends {
		ours := fmt.Appendf(nil, pingPongLine, 0, end.Number(), 0, r.Path.DestGID[:])
		reply = append(reply, ours...)
		line := make([]byte, len(ours))
		require.NoError(t, failureOf(io.ReadFull(conn, line)))
		var lid uint16
		require.NoError(t, failureOf(fmt.Sscanf(string(line), "%x:%x:%x:", &lid, &theirs[i].number, &theirs[i].psn)))
		end.Connect(theirs[i].number, theirs[i].psn)
	}
	if program == "ibv_srq_pingpong" {
		// It trades 256 lines, however few queue pairs it has.
		unused := bytes.Repeat(fmt.Appendf(nil, pingPongLine, 0, 0, 0, r.Path.DestGID[:]), 256-len(ends))
		require.NoError(t, failureOf(io.CopyN(io.Discard, conn, int64(len(unused)))))
		reply = append(reply, unused...)
	}
	prepare(theirs)
	require.NoError(t, failureOf(conn.Write(reply)))
	done, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "done\x00", string(done))
	return peer
}

func TestKernelPingPongsWithC(t *testing.T) {
	for _, c := range []struct {
		program      string
		kind         verbs.QPType
		size, header int
	}{
		{"ibv_rc_pingpong", verbs.RC, 10_000, 0},
		{"ibv_uc_pingpong", verbs.UC, 10_000, 0},
		{"ibv_ud_pingpong", verbs.UD, 1000, verbs.GRHSize},
	} {
		t.Run(c.program, func(t *testing.T) {
			needKernel(t)
			r := verbstest.Open(t, verbs.Host{})
			ah := verbstest.Keep(r.PD.CreateAH(r.Path))(t)
			end := r.NewEnd(verbs.QPConfig{
				Type: c.kind, SignalAll: true,
				SendCQ: verbstest.Keep(r.Device.CreateCQ(pingPongRounds))(t), // never polled
				RecvCQ: verbstest.Keep(r.Device.CreateCQ(4))(t),
			})
			inbox := end.Memory.Segment(0, c.header+c.size)
			outbox := end.Memory.Bytes()[verbstest.MemorySize/2:][:c.size]
			pong := verbs.SendRequest{Op: verbs.OpSend, Segments: []verbs.Segment{end.Memory.Segment(verbstest.MemorySize/2, c.size)}}

			peer := meetPingPong(t, r, []*verbstest.End{end}, func(theirs []pingPongQP) {
				if c.kind == verbs.UD {
					pong.To = ah.Destination(theirs[0].number, verbstest.QKey)
				}
				end.Receive(0, inbox)
			}, c.program, "--size", strconv.Itoa(c.size))

			for round := range pingPongRounds {
				require.EqualValues(t, c.header+c.size, end.Next().Length)
				if round > 0 { // the program has one buffer, so it sends our last pong back
					require.Equal(t, outbox, end.Memory.Bytes()[c.header:][:c.size])
				}
				copy(outbox, noise(c.size + round)[round:])
				end.Receive(0, inbox)
				end.Send(pong)
			}
			assert.Contains(t, peer.finish(), fmt.Sprintf("%d iters in", pingPongRounds))
		})
	}
}

func TestKernelPingPongsWithCOverSRQs(t *testing.T) {
	needKernel(t)
	const pairs, size = 4, 2000
	r := verbstest.Open(t, verbs.Host{})
	srq := verbstest.Keep(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 2 * pairs, Segments: 1}))(t)
	config := r.Config(verbs.QPConfig{SRQ: srq, SignalAll: true})
	var ends []*verbstest.End
	byNumber := map[verbs.QPNumber]*verbstest.End{}
	for range pairs {
		end := r.NewEnd(config)
		ends, byNumber[end.Number()] = append(ends, end), end
	}
	buffer := []verbs.Segment{ends[0].Memory.Segment(0, size)}
	offer := func() { require.NoError(t, failureOf(srq.PostRecv([]verbs.RecvRequest{{Segments: buffer}}))) }

	peer := meetPingPong(t, r, ends, func([]pingPongQP) {
		for range 2 * pairs {
			offer()
		}
	}, "ibv_srq_pingpong", "--size", strconv.Itoa(size), "--num-qp", strconv.Itoa(pairs))

	heardOn := map[verbs.QPNumber]int{}
	for answered := 0; answered < pingPongRounds; {
		if ping := ends[0].Next(); ping.Kind == verbs.Received {
			require.EqualValues(t, size, ping.Length)
			heardOn[ping.QP]++
			offer()
			byNumber[ping.QP].Send(verbs.SendRequest{Op: verbs.OpSend, Segments: buffer})
			answered++
		}
	}
	assert.Len(t, heardOn, pairs)
	assert.Contains(t, peer.finish(), fmt.Sprintf("%d iters in", pingPongRounds))
}
