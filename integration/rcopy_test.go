package integration

import (
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
)

// rcopyHeader starts each of rcopy's commands and replies, in host order.
type rcopyHeader struct {
	Version, Command uint8
	Length           uint16
	Status           uint32
	ID               uint64
}

const (
	rcopyOpen  = 1
	rcopyClose = 2
	rcopyWrite = 3
	rcopyReply = 0x80
)

func TestKernelRcopyDeliversAFile(t *testing.T) {
	needKernel(t)
	content := noise(7<<20 + 13)
	source := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(source, content, 0o600))

	l := softRoCE.listener(t)
	rcopy := startProgram(t, "rcopy", source, testbed.IPv4+":destination", "-p", portOf(l.Addr()))
	conn := softRoCE.accept(t, l)
	rcopy.requireRDMACore()

	received := sha256.New()
	for _, command := range []uint8{rcopyOpen, rcopyWrite, rcopyClose} {
		var header rcopyHeader
		require.NoError(t, binary.Read(conn, binary.NativeEndian, &header))
		require.Equal(t, command, header.Command)
		argument := make([]byte, int(header.Length)-binary.Size(header))
		_, err := io.ReadFull(conn, argument)
		require.NoError(t, err)

		switch command {
		case rcopyOpen:
			assert.True(t, strings.HasPrefix(string(argument), "destination\x00"), "%q", argument)
		case rcopyWrite:
			_, err := io.CopyN(received, conn, int64(binary.NativeEndian.Uint64(argument)))
			require.NoError(t, err)
		}
		reply := rcopyHeader{Command: command | rcopyReply, Length: uint16(binary.Size(header)), ID: header.ID}
		require.NoError(t, binary.Write(conn, binary.NativeEndian, reply))
	}
	requireEOF(t, conn)
	rcopy.finish()
	assert.Equal(t, sha256.Sum256(content), [sha256.Size]byte(received.Sum(nil)))
}
