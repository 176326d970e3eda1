package quic

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/quic-go/quic-go"
)

// Released versions speak what is in this file. docs/reference/protocol.md describes it, and
// says how it may grow.
const (
	alpn    = "rdmaconn"
	magic   = "rcq"
	version = 1

	helloSize  = 8
	headerSize = 4
	statusSize = 16
)

// The codes with which an end closes the QUIC connection.
const (
	codeFinished quic.ApplicationErrorCode = iota
	codeReset
	codeRefused
	codeProtocol
	codeTimeout
)

// appendHello appends what each end says first.
func appendHello(b []byte) []byte {
	b = append(append(b, magic...), version)
	return binary.BigEndian.AppendUint32(b, window)
}

// readHello returns how many unread bytes the peer will hold. A peer with a
// later version comes down to ours.
func readHello(r io.Reader) (peerWindow uint64, err error) {
	var hello [helloSize]byte
	if _, err := io.ReadFull(r, hello[:]); err != nil {
		return 0, err
	}
	peerWindow = uint64(binary.BigEndian.Uint32(hello[4:]))
	if string(hello[:3]) != magic || hello[3] == 0 || peerWindow == 0 {
		return 0, violation(fmt.Sprintf("its preamble is %x", hello))
	}
	return peerWindow, nil
}

type frameType byte

const (
	frameData    frameType = iota
	frameStatus            // only the status
	frameQuery             // asks for a status
	frameEOF               // no more data; reading goes on
	frameClose             // a goodbye that implies EOF
	frameReset             // a goodbye that does not
	frameGoodbye           // the answer to either

	// firstOptional starts the types that a receiver skips if it does not know them.
	firstOptional frameType = 0x80
)

func appendHeader(b []byte, kind frameType, length int) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(kind)<<24|uint32(length))
}

func parseHeader(b []byte) (kind frameType, length int) {
	return frameType(b[0]), int(binary.BigEndian.Uint32(b) & 0xffffff)
}

// A status is the body of every frame but data. It counts positions in the data
// that its sender receives.
type status struct {
	taken uint64 // is in a buffer that outlives the QUIC connection; the EOF counts as one
	freed uint64 // has left that buffer
}

func appendControl(b []byte, kind frameType, s status) []byte {
	b = appendHeader(b, kind, statusSize)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, s.taken), s.freed)
}

func parseStatus(b []byte) status {
	return status{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}
