package trunk

import (
	"context"
	"io"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

func TestStalledReadersHoldUpNobody(t *testing.T) {
	over(t, link{capacity: 16 << 10}, func(r *rig) {
		var stalled []*Stream
		for range 20 {
			client, server := r.pair()
			require.Len(r, r.fill(client, 50_000), roomyWindow)
			stalled = append(stalled, server)
			go client.Write(noise) //nolint:errcheck // it is reset at the end
		}
		client, server := r.pair()
		r.requireCarries(client, server, 1<<20)
		for _, s := range stalled {
			assert.EqualValues(r, roomyWindow, s.Counters().BytesReceived)
		}
		require.Len(r, r.carriers, 1)
	})
}

// blockedWriters returns streams to a stopped peer, of which so many wait to write a window.
func (r *rig) blockedWriters(streams, writers int) (p *rawPeer, all []*Stream) {
	p = r.rawDialler()
	for id := range streamID(streams) {
		p.open(id + 1)
		all = append(all, r.accept())
	}
	p.frames(r.T)
	p.stop(true)
	for _, s := range all[:writers] {
		go r.write(s, noise[:initialWindow])
		synctest.Wait()
	}
	return p, all
}

func TestSmallWriteOvertakesLargeOnes(t *testing.T) {
	over(t, link{capacity: 32 << 10}, func(r *rig) {
		p, streams := r.blockedWriters(4, 3)
		r.write(streams[3], noise[:SmallWrite])
		p.stop(false)
		assert.Equal(r, frame{frameData, SmallWrite, 4}, p.frames(r.T)[1], "only what the carrier had goes first")
	})
}

func TestLargeWritesTakeTurns(t *testing.T) {
	over(t, link{capacity: 64 << 10}, func(r *rig) {
		p, _ := r.blockedWriters(3, 3)
		p.stop(false)
		frames := p.frames(r.T)[1:]
		for i, f := range frames[:12] {
			assert.EqualValues(r, 1+i%3, f.stream)
			assert.LessOrEqual(r, f.value, turn)
		}
	})
}

func TestFramesThatWaitTogetherShareAFlush(t *testing.T) {
	over(t, link{capacity: 16 << 10}, func(r *rig) {
		p, streams := r.blockedWriters(11, 0)
		r.fill(streams[0], 1)
		for _, s := range streams[1:] {
			go r.write(s, noise[:100])
		}
		synctest.Wait()
		before := p.peer.flushes
		p.stop(false)
		frames := p.frames(r.T)
		assert.False(r, slices.ContainsFunc(frames[len(frames)-10:], func(f frame) bool { return f.value != 100 }))
		assert.Equal(r, before+1, p.peer.flushes)
	})
}

func TestCloseWaitsForTheWireAndNotTheReader(t *testing.T) {
	const delay = 10 * time.Millisecond
	over(t, link{delay: delay}, func(r *rig) {
		client, server := r.pair()
		time.Sleep(time.Second)
		begun := time.Now()
		r.write(client, noise[:initialWindow])
		require.NoError(r, client.Close())
		require.LessOrEqual(r, time.Since(begun), 3*delay)
		r.carriers[0].fail() // the process exits
		time.Sleep(time.Hour)
		r.requireRest(server, noise[:initialWindow], nil)
	})
}

func TestDrainWaitsForAStoppedPeerHoweverLong(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.carriers[0].peer.stop(true)
		r.write(client, noise[:100])
		_ = client.Close() // it cannot vouch for the bytes yet
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(r, client.Drain(ctx), context.DeadlineExceeded)
		r.carriers[0].peer.stop(false)
		require.NoError(r, client.Drain(r.Context()))
		r.requireRest(server, noise[:100], nil)
	})
}

func TestDrainWaitsForAnEOFThatHasNoRoom(t *testing.T) {
	over(t, link{capacity: 32 << 10, shared: true}, func(r *rig) {
		client, server := r.pair()
		r.carriers[0].peer.stop(true)
		sent := r.fill(client, 1)
		require.NoError(r, client.CloseWrite())
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(r, client.Drain(ctx), context.DeadlineExceeded)
		r.carriers[0].peer.stop(false)
		require.NoError(r, client.Drain(r.Context()))
		r.requireRest(server, sent, nil)
	})
}

func TestDrainTellsOfLostBytes(t *testing.T) {
	for cause, lose := range map[error]func(r *rig, server *Stream){
		syscall.ECONNRESET: func(r *rig, _ *Stream) { r.carriers[0].fail() },
		syscall.EPIPE:      func(_ *rig, server *Stream) { _ = server.Close() },
	} {
		over(t, link{}, func(r *rig) {
			client, server := r.pair()
			r.carriers[0].peer.stop(true)
			r.write(client, noise[:100])
			lose(r, server)
			r.carriers[0].peer.stop(false)
			require.ErrorIs(r, client.Drain(r.Context()), cause)
		})
	}
}

func TestFullSharedCarrierHasRoomForEveryEnd(t *testing.T) {
	for name, c := range map[string]struct{ streams, lastRecord int }{
		"as many streams as it takes": {streams: 64 << 10 / 4 / HeaderSize},
		"the last records of TLS":     {streams: 10, lastRecord: SmallWrite + 1},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, link{capacity: 64 << 10, shared: true}, func(r *rig) {
				ends := map[*Stream]*Stream{}
				for range c.streams {
					client, server := r.pair()
					ends[client] = server
				}
				require.Len(r, r.carriers, 1)
				r.carriers[0].peer.stop(true)
				first := r.streams[0]
				sent, begun := r.fill(first, 1), time.Now()
				for client := range ends {
					if c.lastRecord > 0 && client != first {
						var writing sync.WaitGroup
						writing.Go(func() { r.write(client, noise[:c.lastRecord]) })
						synctest.Wait()
						client.Overdraw()
						writing.Wait()
					}
					require.NoError(r, client.Close())
				}
				require.Zero(r, time.Since(begun))
				require.Equal(r, r.carriers[0].out.sent, r.carriers[0].out.flushed)
				r.carriers[0].peer.stop(false)
				for client, server := range ends {
					if client == first {
						r.requireRest(server, sent, nil)
					} else {
						r.requireRest(server, noise[:c.lastRecord], nil)
					}
				}
			})
		})
	}
}

func TestOverdraftHasALimit(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, _ := r.pair()
		client.Overdraw()
		require.Len(r, r.fill(client, 1000), roomyWindow+overdraft)
	})
}

func TestCloseCountsBeyondItsBits(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		for range 3 {
			r.requireCarries(client, server, maxValue/3+1)
		}
		require.NoError(r, server.Close())
		r.requireRest(client, nil, nil)
		require.NoError(r, client.Drain(r.Context()))
	})
}

func TestCloseWithUnreadBytesResets(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.write(client, noise[:1])
		r.write(server, noise[:100])
		synctest.Wait()
		require.NoError(r, server.Close())
		r.requireRest(client, noise[:100], socket.ErrReset)
	})
}

func TestReadAndWriteAllocateNothing(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		go func() {
			for buffer := make([]byte, maxBody); ; {
				n, err := server.Read(buffer)
				if _, failure := server.Write(buffer[:n]); err != nil || failure != nil {
					return
				}
			}
		}()
		// The race detector has a pool lose one block in four, which the average rounds away.
		for _, size := range []int{1, 4 << 10, 15 << 10} {
			buffer := make([]byte, size)
			assert.Zero(r, testing.AllocsPerRun(200, func() {
				r.write(client, buffer)
				if _, err := io.ReadFull(client, buffer); err != nil {
					r.Error(err)
				}
			}), "with %d bytes", size)
		}
	})
}
