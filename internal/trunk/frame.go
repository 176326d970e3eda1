package trunk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// HeaderSize is the size of a frame without its body. Final frames have none.
const HeaderSize = 8

type (
	streamID  uint32
	frameType uint8
)

const (
	frameData frameType = iota
	frameOpen
	frameQueued
	frameReady
	frameRefuse
	frameConfirm
	frameWindow
	frameEOF
	frameClose
	frameReset
	frameRetire
	frameNote
	frameMap
	frameUnmap
	frameUnmapped
	frameRekey
	framePlace
)

const maxValue = 1<<24 - 1

// frameTypes has each type's name, and the range of its value.
var frameTypes = [...]struct {
	name        string
	least, most int
}{
	frameData:     {"data", 1, maxBody},
	frameOpen:     {"open", 0, rsocket.MaxMappings<<mappingsShift | ownPort},
	frameQueued:   {"queued", 0, 0},
	frameReady:    {"ready", 1, rsocket.MaxMappings<<mappingsShift | math.MaxUint16},
	frameRefuse:   {"refuse", int(refusedRetired), int(refusedPortInUse)},
	frameConfirm:  {"confirm", 0, 0},
	frameWindow:   {"window", 0, maxWindow + overdraft},
	frameEOF:      {"EOF", 0, 0},
	frameClose:    {"close", 0, maxValue},
	frameReset:    {"reset", 0, 0},
	frameRetire:   {"retire", 0, 0},
	frameNote:     {"note", 1, maxNote},
	frameMap:      {"map", 0, rsocket.MaxMappings - 1},
	frameUnmap:    {"unmap", 0, rsocket.MaxMappings - 1},
	frameUnmapped: {"unmapped", 0, rsocket.MaxMappings - 1},
	frameRekey:    {"rekey", 0, rsocket.MaxMappings - 1},
	framePlace:    {"place", 1, maxBody},
}

// The value of an open or a ready has, above mappingsShift, how many mappings its sender
// takes. Below is a ready's port, or ownPort in an open that asks for the carrier's.
const mappingsShift, ownPort = 16, 1

func (f frame) port() uint16  { return uint16(f.value) }
func (f frame) mappings() int { return f.value >> mappingsShift }

// smallBody returns the length of what follows the header, but for a program's bytes.
func (f frame) smallBody() int {
	switch f.kind {
	case frameNote:
		return f.value
	case frameMap, frameRekey:
		return mapSize
	case framePlace:
		return placeSize
	}
	return 0
}

// A refusal is the value of a refuse.
type refusal int

const (
	notRefused refusal = iota
	refusedRetired
	refusedBusy
	refusedNoPort
	refusedPortInUse
)

// A frame is a header.
type frame struct {
	kind   frameType
	value  int
	stream streamID
}

func (f frame) encode(header *[HeaderSize]byte) {
	binary.BigEndian.PutUint64(header[:], uint64(f.kind)<<56|uint64(f.value)<<32|uint64(f.stream))
}

// decodeFrame checks all that does not depend on the state.
func decodeFrame(header *[HeaderSize]byte) (frame, error) {
	word := binary.BigEndian.Uint64(header[:])
	f := frame{frameType(word >> 56), int(word >> 32 & maxValue), streamID(word)}
	if int(f.kind) >= len(frameTypes) {
		return f, violation("it sent a frame of the unknown type %d", f.kind)
	}
	switch allowed := &frameTypes[f.kind]; {
	case f.value < allowed.least || f.value > allowed.most:
		return f, violation("it sent %s with the value %d, outside %d to %d", allowed.name, f.value, allowed.least, allowed.most)
	case f.kind == frameOpen && f.port() > ownPort, f.kind == frameReady && f.port() == 0:
		return f, violation("it sent %s with the port %d", allowed.name, f.port())
	case (f.stream == 0) != (f.kind == frameRetire || f.kind == frameNote):
		return f, f.outOfTurn()
	}
	return f, nil
}

func (f frame) outOfTurn() error {
	return violation("it sent %s out of turn, on stream %d", frameTypes[f.kind].name, f.stream)
}

func violation(format string, values ...any) error {
	return &socket.Error{Errno: syscall.EPROTO, Cause: "the peer broke the trunk's protocol: " + fmt.Sprintf(format, values...)}
}

func isViolation(err error) bool { return errors.Is(err, syscall.EPROTO) }
