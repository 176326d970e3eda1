//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
)

// The work on bare connections is rstream's: a burst of writes from the client,
// and as many back. A round trip is a burst of one. A message's first byte says
// whether it ends its burst.
const more, last = 0, 1

func sendBurst(conn net.Conn, message []byte, count int) error {
	for i := range count {
		if message[0] = more; i == count-1 {
			message[0] = last
		}
		if _, err := conn.Write(message); err != nil {
			return err
		}
	}
	return nil
}

func receiveBurst(conn net.Conn, message []byte) (count int, err error) {
	for {
		if _, err := io.ReadFull(conn, message); err != nil {
			return count, err
		}
		if count++; message[0] == last {
			return count, nil
		}
	}
}

func exchange(conn net.Conn, message []byte, count int) error {
	if err := sendBurst(conn, message, count); err != nil {
		return err
	}
	received, err := receiveBurst(conn, message)
	if err == nil && received != count {
		return errors.New("the answer to a burst had another length")
	}
	return err
}

func answer(conn net.Conn, message []byte) error {
	count, err := receiveBurst(conn, message)
	if err != nil {
		return err
	}
	return sendBurst(conn, message, count)
}

// serveBursts leaves a connection's failure for the client to report.
func (j job) serveBursts(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for message := make([]byte, j.Work.Size); ; {
				if answer(conn, message) != nil {
					return
				}
			}
		}()
	}
}

// dialMany overlaps its dials, which are slow in the guest.
func (j job) dialMany(count int) ([]net.Conn, error) {
	const atOnce = 8
	conns, failures := make([]net.Conn, count), make([]error, atOnce)
	var dialling sync.WaitGroup
	for first := range atOnce {
		dialling.Go(func() {
			for i := first; i < count && failures[first] == nil; i += atOnce {
				conns[i], failures[first] = j.dial(context.Background())
			}
		})
	}
	dialling.Wait()
	return conns, errors.Join(failures...)
}

func (j job) connectForBursts() (lanes []lane, _ error) {
	conns, err := j.dialMany(j.Work.Idle + j.Work.Parallel)
	if err != nil {
		return nil, err
	}
	for i, conn := range conns {
		message := make([]byte, j.Work.Size)
		switch {
		case i < j.Work.Idle:
			go func() { _, _ = conn.Read(message) }()
		case j.Work.Kind == roundTrip:
			lanes = append(lanes, repeated(func() error { return exchange(conn, message, 1) }))
		default:
			lanes = append(lanes, func(count int, _ *stopwatch) (int, error) {
				burst := max(1, count/2)
				return 2 * burst, exchange(conn, message, burst)
			})
		}
	}
	return lanes, nil
}

// serveOpens takes one connection at a time, as testdata/opener.c does.
func (j job) serveOpens(l net.Listener) error {
	for message := make([]byte, j.Work.Size); ; {
		conn, err := l.Accept()
		if err == nil {
			err = errors.Join(answer(conn, message), conn.Close())
		}
		if err != nil {
			return err
		}
	}
}

func (j job) connectForOpens() ([]lane, error) {
	message := make([]byte, j.Work.Size)
	return []lane{repeated(func() error {
		conn, err := j.dial(context.Background())
		if err != nil {
			return err
		}
		return errors.Join(exchange(conn, message, 1), conn.Close())
	})}, nil
}
