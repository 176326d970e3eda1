package quic

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// docs/reference/protocol.md describes what is in this file.
const (
	alpn    = "rdmaconn"
	magic   = "rcq"
	version = 2

	// headerSize makes even a probe's packet large enough to draw a stateless reset.
	headerSize = 16
)

// The codes with which an end closes the QUIC connection.
const (
	codeFinished quic.ApplicationErrorCode = iota
	codeReset
	codeRefused
	codeProtocol
	codeTimeout
	codeVersion
	codeBusy
)

// thisProcess tells a peer which of its trunks fall silent together.
var thisProcess = rand.Uint64()

// appendHello appends what each end says first.
func appendHello(b []byte) []byte {
	return binary.BigEndian.AppendUint64(append(append(b, magic...), version), thisProcess)
}

// readHello returns the peer's thisProcess. A peer with a later version comes down to ours.
func readHello(r io.Reader) (process uint64, err error) {
	var start [len(magic) + 1]byte
	switch _, err := io.ReadFull(r, start[:]); {
	case err != nil:
		return 0, err
	case string(start[:len(magic)]) != magic:
		return 0, violation(fmt.Sprintf("its preamble begins with %x", start))
	case start[len(magic)] < version:
		return 0, errOldPeer
	}
	err = binary.Read(r, binary.BigEndian, &process)
	return process, err
}

// A header precedes each run of the trunk's bytes, which may be empty. It carries the
// acknowledgements that QUIC keeps to itself.
type header struct {
	query    bool // asks for a header at once
	length   uint32
	received socket.Position
}

const flagQuery = 1

func (h header) encode(b *[headerSize]byte) {
	var flags uint32
	if h.query {
		flags = flagQuery
	}
	binary.BigEndian.PutUint32(b[:], flags)
	binary.BigEndian.PutUint32(b[4:], h.length)
	binary.BigEndian.PutUint64(b[8:], uint64(h.received))
}

func decodeHeader(b *[headerSize]byte) (header, error) {
	flags := binary.BigEndian.Uint32(b[:])
	if flags&^flagQuery != 0 {
		return header{}, violation(fmt.Sprintf("it sent the unknown flags %#x", flags))
	}
	return header{flags == flagQuery, binary.BigEndian.Uint32(b[4:]), socket.Position(binary.BigEndian.Uint64(b[8:]))}, nil
}
