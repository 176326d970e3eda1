package resume

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A record on the control connection is an offset (8 bytes), a length (4) and so many bytes
// of the carrier. Nothing else is ever sent there: Linux resets the socket of a process that
// has exited, and drops what it has queued, as soon as the peer writes to it.
const (
	recordHeader = 12
	// maxSpill is what either end holds of such bytes. It is twice the most that a ring grows to.
	maxSpill = 2 << 20
	// quietLimit is how long a control connection may be silent, once the queue pair is lost,
	// before it is taken to have no more.
	quietLimit = 250 * time.Millisecond
)

// SetControl gives the carrier its control connection. Bytes go over it only if mayCarry is
// set. It must not have the lock.
func (c *Carrier) SetControl(conn net.Conn, mayCarry bool) {
	c.Mutex().Lock()
	defer c.Mutex().Unlock()
	if c.control, c.out.allowed = conn, mayCarry; c.closed || c.lost != nil {
		c.dropControl()
	} else {
		go c.readControl(conn, mayCarry)
	}
}

func (c *Carrier) dropControl() {
	if c.control != nil {
		go c.control.Close() // it waits for the reader, which may be waiting for the lock
		c.control = nil
	}
}

// outgoingSpill is what the control connection's kernel has of our bytes.
type outgoingSpill struct {
	allowed  bool
	from, to socket.Position
	writing  bool
	begun    time.Time // of that write
	again    bool      // more was asked for meanwhile
}

// Expedited implements trunk.Expediter. Spilled bytes count if all before them are confirmed,
// and only until the queue pair fails, after which the peer does not wait long for them.
func (c *Carrier) Expedited() socket.Position {
	confirmed := c.qp.Confirmed()
	if c.lost != nil || confirmed >= c.out.to {
		return confirmed
	}
	c.spill() // the peer is still away, so no further Close need find that out
	if confirmed < c.out.from {
		return confirmed
	}
	return c.out.to
}

// Expedite implements trunk.Expediter. It sends what is not posted over the control connection.
// A write that the kernel does not take at once is not worth waiting for.
func (c *Carrier) Expedite() (underWay bool) {
	c.spill()
	return c.out.writing && time.Since(c.out.begun) < socket.CloseWait
}

func (c *Carrier) spill() {
	out := &c.out
	if out.again = out.writing; out.writing || !out.allowed || c.control == nil || !c.qp.CanSend() {
		return
	}
	posted, written := c.qp.Staged()
	from, start, to := posted, posted, written+socket.Position(len(c.tail))
	if posted <= out.to { // it goes on where the last has ended
		from, start = out.from, out.to
	}
	if to <= start || to-posted > maxSpill {
		return
	}
	record := binary.BigEndian.AppendUint64(nil, c.qp.OffsetOf(start))
	record = binary.BigEndian.AppendUint32(record, uint32(to-start))
	record = append(c.qp.AppendStaged(record, start), c.tail[max(start, written)-written:]...)
	out.writing, out.begun = true, time.Now()
	go c.writeControl(c.control, record, from, to)
}

func (c *Carrier) writeControl(conn net.Conn, record []byte, from, to socket.Position) {
	_, err := conn.Write(record)
	c.Mutex().Lock()
	defer c.Mutex().Unlock()
	if c.out.writing = false; err != nil || c.closed {
		c.out.allowed = false
		return
	}
	if c.out.from, c.out.to = from, to; c.out.again {
		c.spill()
	}
	c.handler.Ready()
}

// incomingSpill is the peer's records. They count only if the queue pair ends without them.
type incomingSpill struct {
	records  []record // in the order of their offsets
	held     int
	draining atomic.Bool
}

type record struct {
	offset uint64
	bytes  []byte
}

func (r record) end() uint64 { return r.offset + uint64(len(r.bytes)) }

// buffered returns how many bytes there are from an offset on, up to the first gap.
func (in *incomingSpill) buffered(offset uint64) int {
	end := offset
	for _, r := range in.records {
		if r.offset <= end {
			end = max(end, r.end())
		}
	}
	return int(end - offset)
}

func (in *incomingSpill) peek(offset uint64) []byte {
	first := in.records[0]
	return first.bytes[offset-first.offset:]
}

func (in *incomingSpill) dropBefore(offset uint64) {
	for len(in.records) > 0 && in.records[0].end() <= offset {
		in.held -= len(in.records[0].bytes)
		in.records[0], in.records = record{}, in.records[1:]
	}
}

// add reports whether a peer that keeps to the protocol could have sent the record.
func (in *incomingSpill) add(r record, consumed uint64) bool {
	const maxRecords = 1 << 16 // one for each Close
	last := len(in.records) - 1
	if r.end() < r.offset || last >= 0 && r.offset < in.records[last].end() || last == maxRecords {
		return false
	}
	in.records, in.held = append(in.records, r), in.held+len(r.bytes)
	in.dropBefore(consumed)
	return in.held <= 2*maxSpill
}

// drain has the reader stop when the connection is quiet.
func (in *incomingSpill) drain(conn net.Conn) {
	in.draining.Store(true)
	_ = conn.SetReadDeadline(time.Unix(1, 0)) // if it is closed, the reader knows
}

// readControl runs until the control connection ends. The trunk can do without it.
func (c *Carrier) readControl(conn net.Conn, mayCarry bool) {
	reader := &quietReader{conn: conn, draining: &c.in.draining}
	for {
		r, err := readRecord(reader)
		c.Mutex().Lock()
		if len(r.bytes) > 0 && (!mayCarry || !c.in.add(r, c.consumed)) {
			err = errBadRecord
		}
		if err != nil {
			if c.dropControl(); errors.Is(err, errBadRecord) {
				c.in.records, c.lost = nil, errBadRecord
			}
			if c.lost != nil {
				c.finish()
			}
		}
		if c.Mutex().Unlock(); err != nil {
			return
		}
	}
}

var errBadRecord = &socket.Error{Errno: syscall.EPROTO, Cause: "the peer sent a bad record on the control connection"}

// readRecord returns as much of one as there is.
func readRecord(from io.Reader) (record, error) {
	var header [recordHeader]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return record{}, err
	}
	length := binary.BigEndian.Uint32(header[8:])
	if length == 0 || length > maxSpill {
		return record{}, errBadRecord
	}
	bytes := make([]byte, length)
	n, err := io.ReadFull(from, bytes)
	return record{binary.BigEndian.Uint64(header[:]), bytes[:n]}, err
}

// A quietReader sets its deadlines itself, so that a process which was stopped reads what
// has come meanwhile.
type quietReader struct {
	conn     net.Conn
	draining *atomic.Bool
}

func (r *quietReader) Read(p []byte) (int, error) {
	for tries := 0; ; tries++ {
		if r.draining.Load() {
			_ = r.conn.SetReadDeadline(time.Now().Add(quietLimit))
		}
		// The first timeout may be drain's own.
		if n, err := r.conn.Read(p); !errors.Is(err, os.ErrDeadlineExceeded) || tries > 0 {
			return n, err
		}
	}
}
