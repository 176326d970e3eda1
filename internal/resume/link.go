package resume

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Socket is a control connection.
type Socket interface {
	net.Conn
	// Unacknowledged counts the written bytes that the peer's kernel has not acknowledged.
	Unacknowledged() (count int, dead bool)
	// SetIdle says whether all that is written is our own talk. A silent peer is then given up
	// as soon as keep-alive would, and not as late as for a program's bytes.
	SetIdle(bool)
}

// A link reads and writes a control connection, on a goroutine each. The writer lasts only as
// long as there are records. The carrier's lock guards it.
type link struct {
	owner *Carrier
	conn  Socket
	idle  bool

	queue, spare    []byte // the writer swaps them
	queued, written int64
	answers         int // how many records of the queue the peer has asked for
	writing         bool
	writer          sync.WaitGroup
	writeErr        error
	closed          bool

	acks
}

// maxAnswers is well above a pong, an offer and the steps of a move.
const maxAnswers = 16

func startLink(owner *Carrier, conn Socket) *link {
	l := &link{owner: owner, conn: conn, acks: acks{askWait: minAskWait}}
	l.setIdle(true)
	go l.read()
	return l
}

func (l *link) setIdle(idle bool) {
	if idle != l.idle {
		l.idle = idle
		l.conn.SetIdle(idle)
	}
}

func (l *link) unwritten() int { return int(l.queued - l.written) }

func (l *link) send(r record) {
	if l.closed || l.writeErr != nil {
		return
	}
	l.queue, l.queued = r.appendTo(l.queue), l.queued+int64(recordHeader+len(r.body))
	if !l.writing {
		l.writing = true
		l.writer.Go(l.write)
	}
}

// answer is send for a record that the peer can ask for again and again.
func (l *link) answer(r record) error {
	if l.answers++; l.answers > maxAnswers {
		return violation("it asks, and does not read the answers")
	}
	l.send(r)
	return nil
}

// write leaves it to the reader to report a failure, behind the last bytes.
func (l *link) write() {
	c := l.owner
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(l.queue) > 0 && l.writeErr == nil {
		batch := l.queue
		l.queue, l.spare, l.answers = l.spare[:0], nil, 0
		c.mu.Unlock()
		n, err := l.conn.Write(batch)
		c.mu.Lock()
		if l.written, l.writeErr = l.written+int64(n), err; c.phase.out == onTCP {
			l.spare = batch
			c.ready()
		}
	}
	if l.writing = false; c.phase.out != onTCP {
		l.queue, l.spare = nil, nil
	}
}

func (l *link) read() {
	const readAhead = 1 << 10 // a small record comes with its header, and a large one is not copied
	var (
		from = bufio.NewReaderSize(l.conn, readAhead)
		r    record
	)
	err := r.readNext(from)
	for ; err == nil; err = r.readNext(from) {
		l.owner.receive(l, r)
	}
	l.owner.mu.Lock()
	l.noteAcknowledged() // while there is a socket to ask
	l.closed = true
	l.owner.ready()
	l.owner.mu.Unlock()
	_ = l.conn.Close()
	l.writer.Wait()
	l.owner.linkEnded(l, l.explain(err))
}

var errHungUp = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has hung up"}

// explain knows that the kernel tells only one call why it has given up.
func (l *link) explain(err error) error {
	if errors.Is(err, syscall.EPROTO) {
		return err
	}
	for _, errno := range []syscall.Errno{syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH} {
		if errors.Is(err, errno) || errors.Is(l.writeErr, errno) {
			return &socket.Error{Errno: errno, Cause: "the peer answers neither over RDMA nor over TCP"}
		}
	}
	return errHungUp
}

// close hangs up behind what has been sent.
func (l *link) close() {
	if l.closed, l.marks = true, nil; l.asking != nil {
		l.asking.Stop()
	}
	go func() {
		_ = l.conn.SetWriteDeadline(time.Now().Add(socket.HangUpWait)) // it fails only if that is closed
		l.writer.Wait()
		_ = l.conn.Close()
	}()
}
