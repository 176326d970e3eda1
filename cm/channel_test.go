package cm

import (
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func emulatedChannel(t *testing.T) *channel {
	fabric := emulator.NewFabric()
	t.Cleanup(func() { assert.NoError(t, fabric.Close()) })
	kernel, err := fabric.AddHost(qlnxr.Config{IWARP: true}.New(), netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	c, err := openChannel(kernel)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.close()) })
	return c
}

func TestRequestThatWaitsItsTurnIsWithdrawn(t *testing.T) {
	c := emulatedChannel(t)
	for range maxConnecting {
		c.connecting <- struct{}{}
	}
	i, err := c.createID(t.Context())
	require.NoError(t, err)
	i.connectInBackground(uverbs.CMConnectParams{ID: i.number})

	destroyed := make(chan error, 1)
	go func() { destroyed <- i.destroy() }()
	select {
	case err := <-destroyed:
		require.NoError(t, err)
	case <-time.After(10 * time.Second):
		require.Fail(t, "it waits for other requests to end")
	}
}

// A oneThreadFile was opened after a Setuid, so only its channel's thread may write it.
type oneThreadFile struct {
	uverbs.CMFile
	channel  *channel
	refusals atomic.Int32
}

func (f *oneThreadFile) Command(cmd uverbs.CMCommand, request, indirect []byte) error {
	if f.channel.direct {
		f.refusals.Add(1)
		return syscall.EACCES
	}
	return f.CMFile.Command(cmd, request, indirect)
}

func TestDirectCommandsEndWhenTheyAreRefused(t *testing.T) {
	c := emulatedChannel(t)
	file := &oneThreadFile{channel: c}
	require.NoError(t, c.do(t.Context(), func() error { file.CMFile, c.file = c.file, file; return nil }))
	for range 20 {
		c.locked(func() {}) // the thread has let go
		_, err := c.createID(t.Context())
		require.NoError(t, err)
	}
	require.LessOrEqual(t, file.refusals.Load(), int32(2), "one command, and the question why")
}
