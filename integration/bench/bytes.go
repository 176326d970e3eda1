//go:build linux

package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
)

// The work on bare connections is rstream's: a burst of writes from the client,
// and as many back. A round trip is a burst of one. A message's first byte says
// whether it ends its burst.
const more, last = 0, 1

// coldBytes is several times any processor's cache.
const coldBytes = 256 << 20

// messages are one end's buffers, which it uses in turn.
type messages struct {
	memory   []byte
	size, at int
}

func (w workload) messages() *messages {
	total := w.Size
	if w.Cold {
		total = coldBytes
	}
	return &messages{memory: bytes.Repeat([]byte{last}, total), size: w.Size}
}

func (m *messages) next() []byte {
	if m.at += m.size; m.at == len(m.memory) {
		m.at = 0
	}
	return m.memory[m.at:][:m.size]
}

func (m *messages) sendBurst(conn net.Conn, count int) error {
	for i := range count {
		message := m.next()
		if message[0] = more; i == count-1 {
			message[0] = last
		}
		if _, err := conn.Write(message); err != nil {
			return err
		}
	}
	return nil
}

func (m *messages) receiveBurst(conn net.Conn) (count int, err error) {
	for {
		message := m.next()
		if _, err := io.ReadFull(conn, message); err != nil {
			return count, err
		}
		if count++; message[0] == last {
			return count, nil
		}
	}
}

func (m *messages) exchange(conn net.Conn, count int) error {
	if err := m.sendBurst(conn, count); err != nil {
		return err
	}
	received, err := m.receiveBurst(conn)
	if err == nil && received != count {
		return errors.New("the answer to a burst had another length")
	}
	return err
}

func (m *messages) answer(conn net.Conn) error {
	count, err := m.receiveBurst(conn)
	if err != nil {
		return err
	}
	return m.sendBurst(conn, count)
}

// serveBursts leaves a connection's failure for the client to report.
func (w workload) serveBursts(l net.Listener) error {
	for first := true; ; first = false {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		m := w.messages()
		if first && w.Bulk {
			m = bulk.messages()
		}
		go func() {
			defer conn.Close()
			for m.answer(conn) == nil {
				continue
			}
		}()
	}
}

// bulk is one burst that never ends, on the first connection.
var bulk = workload{Size: 256 << 10}

func connectForBulk(c client) (write func() error, _ error) {
	conn, err := c.dial()
	message := make([]byte, bulk.Size)
	return func() error {
		_, err := conn.Write(message)
		return err
	}, err
}

// dialMany overlaps its dials, which are slow in the guest.
func (c client) dialMany(count int) ([]net.Conn, error) {
	const atOnce = 8
	conns, failures := make([]net.Conn, count), make([]error, atOnce)
	var dialling sync.WaitGroup
	for first := range atOnce {
		dialling.Go(func() {
			for i := first; i < count && failures[first] == nil; i += atOnce {
				conns[i], failures[first] = c.dial()
			}
		})
	}
	dialling.Wait()
	return conns, errors.Join(failures...)
}

func (w workload) connectForBursts(c client) (lanes []lane, _ error) {
	conns, err := c.dialMany(w.Idle + w.Parallel)
	if err != nil {
		return nil, err
	}
	for i, conn := range conns {
		m := w.messages()
		switch {
		case i < w.Idle:
			go func() { _, _ = conn.Read(m.next()) }()
		case w.Kind == roundTrip:
			lanes = append(lanes, w.repeated(func() error { return m.exchange(conn, 1) }))
		default:
			lanes = append(lanes, func(r *run, _ *stopwatch) (int, error) {
				burst := max(1, r.count/r.lanes/2)
				return 2 * burst, m.exchange(conn, burst)
			})
		}
	}
	return lanes, nil
}

// serveOpens takes one connection at a time, as testdata/opener.c does.
func (w workload) serveOpens(l net.Listener) error {
	for m := w.messages(); ; {
		conn, err := l.Accept()
		if err == nil {
			err = errors.Join(m.answer(conn), conn.Close())
		}
		if err != nil {
			return err
		}
	}
}

func (w workload) connectForOpens(c client) ([]lane, error) {
	m := w.messages()
	return []lane{w.repeated(func() error {
		conn, err := c.dial()
		if err != nil {
			return err
		}
		return errors.Join(m.exchange(conn, 1), conn.Close())
	})}, nil
}
