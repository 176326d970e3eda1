package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// On each connection the client sends a benchRequest, and the server answers with
// its benchLimits. Both then judge the one by the other, so no text of a peer is
// needed to say what was refused.
//
// In modeEcho the server answers each message with one of the same size. In
// modeSink it reads until EOF, and answers with the count. In modeCPU it answers
// each byte with the processor time that it has used.

var benchMagic = [7]byte{'r', 'b', 'e', 'n', 'c', 'h', '1'}

var errNotBench = errors.New("the peer is not `rconn bench`")

type benchMode byte

const (
	modeEcho benchMode = 'e'
	modeSink benchMode = 's'
	modeCPU  benchMode = 'c'
)

// benchGrace is the time that a connection has beyond its measurement: for the
// others to be opened, and for what is on its way to arrive.
const benchGrace = 30 * time.Second

type benchLoad struct {
	Size, Conns int64
	Duration    time.Duration
}

type benchRequest struct {
	Magic [7]byte
	Mode  benchMode
	benchLoad
}

type benchLimits struct {
	Magic [7]byte
	benchLoad
}

func (most benchLimits) allow(r benchRequest) error {
	switch {
	case most.Magic != benchMagic || r.Magic != benchMagic,
		r.Mode != modeEcho && r.Mode != modeSink && r.Mode != modeCPU, r.Size < 1, r.Conns < 1, r.Duration < 1:
		return errNotBench
	case r.Size > most.Size:
		return usagef("the size %v is above the server's -max-size of %v", size(r.Size), size(most.Size))
	case r.Conns > most.Conns:
		return usagef("%d connections are above the server's -max-conns of %d", r.Conns, most.Conns)
	case r.Duration > most.Duration:
		return usagef("the duration %v is above the server's -max-duration of %v", r.Duration, most.Duration)
	}
	return nil
}

type benchMessage interface {
	benchRequest | benchLimits | int64 | time.Duration
}

func send[M benchMessage](w io.Writer, message M) error {
	return binary.Write(w, binary.BigEndian, &message)
}

func receive[M benchMessage](r io.Reader) (message M, err error) {
	if err := binary.Read(r, binary.BigEndian, &message); err != nil {
		return message, fmt.Errorf("waiting for `rconn bench` at the other end: %w", err)
	}
	return message, nil
}

// readBuffer is the most that a connection holds of a message, whatever its size.
const readBuffer = 256 * kib

// skip reads so many bytes through a buffer. EOF before the first is io.EOF.
func skip(r io.Reader, count int64, buffer []byte) error {
	for left := count; left > 0; {
		n, err := r.Read(buffer[:min(left, int64(len(buffer)))])
		if left -= int64(n); errors.Is(err, io.EOF) && left > 0 && left < count {
			return io.ErrUnexpectedEOF
		} else if err != nil && left > 0 {
			return err
		}
	}
	return nil
}
