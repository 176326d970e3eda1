package rconn

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// MaxInPlace is the largest buffer that WriteInPlace gives.
const MaxInPlace = 32 << 10

// A bounce buffer serves where a caller cannot work in the registered memory.
type bounce struct {
	view  socket.View
	bytes [MaxInPlace]byte
}

// bounces is for readers and writers, which promise not to keep a buffer. The
// callbacks below get their connection's own, so that a slice which one has kept
// never shows another connection's bytes.
var bounces = sync.Pool{New: func() any { return new(bounce) }}

// WriteBuffers writes the buffers one after another, as one Write: no other
// writer's bytes come between them, and small ones leave together.
func (c *Conn) WriteBuffers(buffers ...[]byte) (int64, error) {
	write := c.stream().WriteBuffers
	if protected := c.conn().TLS(); protected != nil {
		write = protected.WriteBuffers
	}
	n, err := write(buffers)
	return n, c.conn().WriteError(err)
}

// WriteInPlace calls fill with a buffer of the given size, and writes as many of
// its bytes as fill returns. Toward a C peer the buffer is the connection's registered
// memory once it is streaming. Otherwise a copy is made.
//
// A count outside the buffer is an error. Fill must not keep the buffer. One that does
// can garble this connection's bytes, but cannot fault or harm anything else.
func (c *Conn) WriteInPlace(size int, fill func(buffer []byte) int) (written int, err error) {
	if size < 0 || size > MaxInPlace {
		return 0, c.conn().WriteError(fmt.Errorf("a buffer of %d bytes; the range is 0 to %d", size, MaxInPlace))
	}
	s := c.stream()
	own := s.TakeBounce(size)
	defer s.KeepBounce(own)
	if c.conn().TLS() != nil {
		return c.writeFilled(own.Buffer[:size:size], fill)
	}
	if err := s.Reserve(&own.View, own.Buffer[:size:size], true); err != nil {
		return 0, c.conn().WriteError(err)
	}
	filled := 0
	defer func() { // after a panic too
		written, err = s.Commit(&own.View, filled)
		err = c.conn().WriteError(err)
	}()
	filled = fill(own.Bytes)
	return 0, nil
}

func (c *Conn) writeFilled(buffer []byte, fill func([]byte) int) (int, error) {
	if _, err := c.Write(nil); err != nil {
		return 0, err
	}
	filled := fill(buffer)
	if err := socket.CheckCount(filled, buffer); err != nil {
		return 0, c.conn().WriteError(err)
	}
	return c.Write(buffer[:filled])
}

// ReadInPlace waits as Read does, calls use with one or more of the next bytes, and
// consumes as many of them as use returns. From a C peer they are in the connection's
// registered memory once it is streaming, and else they are a copy. A read during the
// call fails.
//
// A count outside the bytes is an error. Use must not keep them. One that does may see
// later bytes of this connection, but cannot fault or see anything else.
func (c *Conn) ReadInPlace(use func(arrived []byte) int) (consumed int, err error) {
	if protected := c.conn().TLS(); protected != nil {
		consumed, err = protected.ReadInPlace(use)
		return consumed, c.conn().ReadError(err)
	}
	s := c.stream()
	own := s.TakeBounce(MaxInPlace / 4)
	defer s.KeepBounce(own)
	if err := s.Peek(&own.View, own.Buffer, socket.Callback); err != nil {
		return 0, c.conn().ReadError(err)
	}
	defer func() { // after a panic too
		if err = c.conn().ReadError(s.Consume(&own.View, consumed)); err != nil {
			consumed = 0
		}
	}()
	return use(own.Bytes), nil
}

// ReadFrom writes all that r gives. Once a connection to a C peer is streaming, r reads
// straight into its registered memory.
func (c *Conn) ReadFrom(r io.Reader) (total int64, err error) {
	if c.conn().TLS() != nil {
		return io.Copy(c.conn(), r)
	}
	s, pooled := c.stream(), bounces.Get().(*bounce)
	for err == nil {
		if err = c.conn().WriteError(s.Reserve(&pooled.view, pooled.bytes[:], false)); err != nil {
			break
		}
		var filled int
		filled, err = r.Read(pooled.view.Bytes)
		written, writeErr := s.Commit(&pooled.view, filled)
		if total += int64(written); writeErr != nil {
			err = c.conn().WriteError(writeErr)
		}
	}
	pooled.recycle()   // not after a panic, which leaves the reservation with the stream
	if err == io.EOF { //nolint:errorlint // a reader must give it bare
		err = nil
	}
	return total, err
}

// WriteTo reads until EOF. Once a connection to a C peer is streaming, w writes straight
// from its registered memory.
func (c *Conn) WriteTo(w io.Writer) (total int64, err error) {
	if c.conn().TLS() != nil {
		return io.Copy(w, c.conn())
	}
	pooled := bounces.Get().(*bounce)
	defer pooled.recycle()
	for err == nil {
		if err = c.stream().Peek(&pooled.view, pooled.bytes[:], socket.Copier); errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, c.conn().ReadError(err)
		}
		var written int
		written, err = c.passOn(&pooled.view, w)
		total += int64(written)
	}
	return total, err
}

func (c *Conn) passOn(view *socket.View, w io.Writer) (written int, err error) {
	defer func() { // after a panic too
		if invalid := c.stream().Consume(view, written); invalid != nil {
			written, err = 0, c.conn().ReadError(invalid)
		}
	}()
	if written, err = w.Write(view.Bytes); err == nil && written < len(view.Bytes) {
		err = io.ErrShortWrite
	}
	return written, err
}

func (s *bounce) recycle() {
	s.view = socket.View{}
	bounces.Put(s)
}
