package rdma

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

func TestOverdrawnStreamsSpillNoMoreThanThePeerTakes(t *testing.T) {
	onRig(t, shared(qpstream.Sizes{SendBuffer: 2 << 20}), func(r *rig) {
		diallers, listeners := r.connectMany(16)
		resume := listeners[0].stop()
		defer resume()
		for _, s := range diallers {
			s.Overdraw()
		}
		data := noise(128 << 10)
		counts, _ := writeAll(diallers, data)
		for _, s := range diallers {
			require.NoError(r, s.Close())
		}
		resume()
		for i, s := range listeners {
			s.expect(data[:counts[i]])
		}
	})
}

func TestWriteWaitsAtTheLimitOnKeptBytes(t *testing.T) {
	const ring, backlog = 64 << 10, 256 << 10
	t.Run("on a QP", func(t *testing.T) {
		options := shared(qpstream.Sizes{SendBuffer: ring})
		options.KeepAlive.Off = true // or the stopped end would miss its probe's completion
		eachWay(t, options, func(r *rig, writer, owner side) {
			data := noise(4 * ring)
			m, err := owner.Map(0, len(data))
			require.NoError(r, err)
			owner.say(writer, []byte("mapped"))
			_, answer := owner.control.hold(recordPong)
			resume := owner.stop() // its device acknowledges all, and placed bytes need no window
			require.NoError(r, writer.SetWriteDeadline(time.Now().Add(10*time.Minute)))
			n, err := writer.WriteAt(data, 0)
			resume()
			answer()
			require.ErrorIs(r, err, os.ErrDeadlineExceeded)
			require.LessOrEqual(r, n, ring)
			require.Greater(r, n, ring/2)

			require.NoError(r, writer.SetWriteDeadline(time.Time{}))
			_, err = writer.WriteAt(data[n:], int64(n))
			require.NoError(r, err)
			writer.say(owner, []byte("placed"))
			require.Equal(r, data, m.Bytes())
			require.NoError(r, writer.OnTCP(), "a stopped peer is no failed path")
		})
	})
	for name, kind := range map[string]byte{"during a move": recordResume, "on TCP": recordData} {
		t.Run(name, func(t *testing.T) {
			onRig(t, shared(qpstream.Sizes{}), func(r *rig) {
				diallers, listeners := r.connectMany(8)
				holder := map[byte]side{recordResume: listeners[0], recordData: diallers[0]}[kind]
				held, release := holder.control.hold(kind)
				client, server := r.ends()
				r.client.fabric.SetCut(client, server, true)
				diallers[0].write([]byte("x"))
				<-held
				data := noise(128 << 10)
				counts, total := writeAll(diallers, data)
				require.LessOrEqual(r, total, backlog)
				require.Greater(r, total, backlog/2)
				release()
				listeners[0].expect([]byte("x"))
				for i, s := range listeners {
					s.expect(data[:counts[i]])
				}
			})
		})
	}
}

func TestListingTCPCostsOnlyAGrantForEachQuarterOfTheRing(t *testing.T) {
	const ring, frameHeader = 256 << 10, 8
	for name, c := range map[string]struct {
		size, count int
		echo        bool
	}{"round trips": {64, 2000, true}, "a stream": {16 << 10, 512, false}} {
		t.Run(name, func(t *testing.T) {
			requests := map[bool]int{}
			for _, listed := range []bool{false, true} {
				options := shared(qpstream.Sizes{SendBuffer: ring, ReceiveBuffer: 1 << 20})
				options.WithTCP = listed
				onRig(t, options, func(r *rig) {
					a, b := r.connect()
					before, data := r.client.Requests()+r.server.Requests(), noise(c.size)
					for range c.count {
						if a.say(b, data); c.echo {
							b.say(a, data)
						}
						synctest.Wait() // or what is merged would depend on the scheduler
					}
					requests[listed] = r.client.Requests() + r.server.Requests() - before
				})
			}
			t.Log(requests)
			quarters := c.count * (c.size + frameHeader) / (ring / 4)
			if c.echo {
				quarters *= 2
			}
			require.GreaterOrEqual(t, requests[false], c.count)
			require.LessOrEqual(t, requests[true], requests[false]+quarters)
		})
	}
}
