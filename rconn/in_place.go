package rconn

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/stream"
)

// MaxInPlace is the largest buffer that WriteInPlace gives.
const MaxInPlace = 32 << 10

// A standIn serves where a connection has no memory to lend.
type standIn struct {
	loan  stream.Loan
	bytes [MaxInPlace]byte
}

// standIns is for readers and writers, which promise not to keep a buffer. The
// callbacks below get their connection's own, so that a slice which one has kept
// never shows another connection's bytes.
var standIns = sync.Pool{New: func() any { return new(standIn) }}

// WriteBuffers writes the buffers one after another, as one Write: no other
// writer's bytes come between them, and small ones leave together.
func (c *Conn) WriteBuffers(buffers ...[]byte) (int64, error) {
	n, err := c.stream().WriteBuffers(buffers)
	return n, c.opError("write", err)
}

// WriteInPlace calls fill with a buffer of the given size, and writes as many of
// its bytes as fill returns. The buffer is the connection's registered memory once
// it is streaming, and else a copy is made.
//
// Fill must not keep the buffer. One that does can garble this connection's
// bytes, and harm nothing else.
func (c *Conn) WriteInPlace(size int, fill func(buffer []byte) int) (written int, err error) {
	if size < 0 || size > MaxInPlace {
		return 0, c.opError("write", fmt.Errorf("a buffer of %d bytes; the range is 0 to %d", size, MaxInPlace))
	}
	s := c.stream()
	own := s.TakeStandIn(size)
	defer s.KeepStandIn(own)
	if err := s.Reserve(&own.Loan, own.Copy[:size:size], true); err != nil {
		return 0, c.opError("write", err)
	}
	filled := 0
	defer func() { // after a panic too
		written, err = s.Commit(&own.Loan, filled)
		err = c.opError("write", err)
	}()
	filled = fill(own.Bytes)
	return 0, nil
}

// ReadInPlace waits as Read does, calls use with one or more of the next bytes, and
// consumes as many of them as use returns. They are in the connection's registered
// memory once it is streaming, and else a copy. A read during the call fails.
//
// Use must not keep the bytes. One that does may see later bytes of this
// connection, and nothing else.
func (c *Conn) ReadInPlace(use func(arrived []byte) int) (consumed int, err error) {
	s := c.stream()
	own := s.TakeStandIn(MaxInPlace / 4)
	defer s.KeepStandIn(own)
	if err := s.Peek(&own.Loan, own.Copy, stream.Application); err != nil {
		return 0, c.readError(err)
	}
	defer func() { // after a panic too
		if err = c.opError("read", s.Discard(&own.Loan, consumed)); err != nil {
			consumed = 0
		}
	}()
	return use(own.Bytes), nil
}

// ReadFrom writes all that r gives. Once the connection is streaming, r reads
// straight into its registered memory.
func (c *Conn) ReadFrom(r io.Reader) (total int64, err error) {
	s, spare := c.stream(), standIns.Get().(*standIn)
	for err == nil {
		if err = c.opError("write", s.Reserve(&spare.loan, spare.bytes[:], false)); err != nil {
			break
		}
		var filled int
		filled, err = r.Read(spare.loan.Bytes)
		written, writeErr := s.Commit(&spare.loan, filled)
		if total += int64(written); writeErr != nil {
			err = c.opError("write", writeErr)
		}
	}
	spare.recycle()    // not after a panic, which leaves the loan with the stream
	if err == io.EOF { //nolint:errorlint // a reader must give it bare
		err = nil
	}
	return total, err
}

// WriteTo reads until EOF. Once the connection is streaming, w writes straight
// from its registered memory.
func (c *Conn) WriteTo(w io.Writer) (total int64, err error) {
	spare := standIns.Get().(*standIn)
	defer spare.recycle()
	for err == nil {
		if err = c.stream().Peek(&spare.loan, spare.bytes[:], stream.Copier); errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, c.opError("read", err)
		}
		var written int
		written, err = c.passOn(&spare.loan, w)
		total += int64(written)
	}
	return total, err
}

func (c *Conn) passOn(loan *stream.Loan, w io.Writer) (written int, err error) {
	defer func() { // after a panic too
		if invalid := c.stream().Discard(loan, written); invalid != nil {
			written, err = 0, c.opError("read", invalid)
		}
	}()
	if written, err = w.Write(loan.Bytes); err == nil && written < len(loan.Bytes) {
		err = io.ErrShortWrite
	}
	return written, err
}

func (s *standIn) recycle() {
	s.loan = stream.Loan{}
	standIns.Put(s)
}
