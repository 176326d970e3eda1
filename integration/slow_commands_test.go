package integration

import (
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// A slowCard has a connection, of which the dialling host's commands can be held up.
type slowCard struct {
	twoHosts
	t         *testing.T
	near, far *rconn.Conn
	// goesOn requires traffic, on some connections and a neighbour, while a command
	// that start leads to is held up.
	goesOn func(cmd uverbs.Command, start func() error, ends ...[2]net.Conn)
}

func newSlowCard(t *testing.T, b twoHosts) slowCard {
	near, far := b.dedicated().pair(t)
	c := slowCard{twoHosts: b, t: t, near: near.(*rconn.Conn), far: far.(*rconn.Conn)}
	near, far = b.pair(t)
	c.goesOn = func(cmd uverbs.Command, start func() error, ends ...[2]net.Conn) {
		slow := verbstest.HoldUp(t, kernelOf(b.client).Intercept, cmd)
		started := inBackground(start)
		slow.Await()
		for _, e := range append(ends, [2]net.Conn{near, far}) {
			burst(t, e[0], e[1], 100_000) // enough to want more memory
			burst(t, e[1], e[0], 100_000)
		}
		slow.Finish()
		require.NoError(t, started())
	}
	return c
}

func (c slowCard) itself() [2]net.Conn { return [2]net.Conn{c.near, c.far} }

func (c slowCard) mapping() *rconn.Mapping {
	m, err := c.near.Map(0, 1<<20)
	require.NoError(c.t, err)
	return m
}

func (c slowCard) transfer(from, to net.Conn) func() error {
	return func() error {
		const size = 64 << 10
		writing := inBackground(func() error { return failureOf(from.Write(noise(size))) })
		if _, err := io.CopyN(io.Discard, to, size); err != nil {
			return err
		}
		return writing()
	}
}

func TestEmulatedTrafficGoesOnDuringSlowCommands(t *testing.T) {
	dial := func(cmd uverbs.Command) func(slowCard) {
		return func(c slowCard) {
			address, ctx := c.listener(c.t).Addr().String(), bounded(c.t)
			c.goesOn(cmd, func() error {
				conn, err := c.dial(ctx, "tcp", address)
				if err != nil {
					return err
				}
				return conn.Close()
			}, c.itself())
		}
	}
	for name, test := range map[string]func(slowCard){
		"a ring grows":   func(c slowCard) { c.goesOn(uverbs.CmdRegMR, c.transfer(c.near, c.far)) },
		"a window grows": func(c slowCard) { c.goesOn(uverbs.CmdRegMR, c.transfer(c.far, c.near)) },
		"memory shrinks": func(c slowCard) {
			require.NoError(c.t, c.transfer(c.far, c.near)())
			c.goesOn(uverbs.CmdDeregMR, func() error { return nil }, c.itself())
		},
		"Map": func(c slowCard) {
			c.goesOn(uverbs.CmdRegMR, func() error { return failureOf(c.near.Map(0, 1<<20)) }, c.itself())
		},
		"Unmap":             func(c slowCard) { c.goesOn(uverbs.CmdDeregMR, c.mapping().Unmap, c.itself()) },
		"dial, CREATE_QP":   dial(uverbs.CmdCreateQP),
		"dial, MODIFY_QP":   dial(uverbs.CmdModifyQP),
		"close, MODIFY_QP":  func(c slowCard) { c.goesOn(uverbs.CmdModifyQP, c.near.Close) },
		"close, DESTROY_QP": func(c slowCard) { c.goesOn(uverbs.CmdDestroyQP, c.near.Close) },
		"the peer closes on a mapping": func(c slowCard) {
			c.mapping()
			c.goesOn(uverbs.CmdDeregMR, c.far.Close)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSlowCard(t, newTwoHosts(t, rconntest.MLX5, rconntest.MLX5)))
		})
	}
}

// Soft-RoCE takes seconds to destroy a queue pair whose peer's host has gone.
func TestEmulatedMappingsDoNotWaitForDestroyQP(t *testing.T) {
	c := newSlowCard(t, newTwoHosts(t, rconntest.MLX5, rconntest.MLX5))
	m := c.mapping()
	slow := verbstest.HoldUp(t, kernelOf(c.client).Intercept, uverbs.CmdDestroyQP)
	require.NoError(t, c.far.Close())
	slow.Await()

	require.NoError(t, m.Unmap())
	require.ErrorIs(t, failureOf(c.near.Map(0, 1)), syscall.EPIPE)
	require.NoError(t, c.near.Close())
	slow.Finish()
}

func TestEmulatedFailureToDeregisterIsReported(t *testing.T) {
	c := newSlowCard(t, newTwoHosts(t, rconntest.MLX5, rconntest.MLX5))
	m, once := c.mapping(), make(chan error, 1)
	once <- syscall.EIO
	close(once)
	kernelOf(c.client).Intercept(func(cmd uverbs.Command) error {
		if cmd == uverbs.CmdDeregMR {
			return <-once
		}
		return nil
	})
	require.NoError(t, m.Unmap())

	err := failureOf(c.near.Read(make([]byte, 1)))
	require.ErrorIs(t, err, syscall.ECONNABORTED)
	require.ErrorContains(t, err, "deregister memory: "+syscall.EIO.Error())
	eventually(t, func() error {
		if pinned := pinnedOn(c.client); pinned >= len(m.Bytes()) {
			return fmt.Errorf("%d bytes are still pinned", pinned)
		}
		return nil
	})
}
