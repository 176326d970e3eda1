package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

type benchClient struct {
	sizes             sizeList
	conns             []int
	duration, timeout time.Duration

	address  string
	progress *progress
}

func (c *benchClient) run(ctx context.Context, cmd *cli.Command, config rconn.Config, address string) error {
	if err := checkDialAddress(address); err != nil {
		return err
	}
	c.address, c.progress = address, newProgress(cmd.Root().ErrWriter)
	err := c.compare(ctx, config.Transports, newPrinter(cmd, cmd.Root().Writer))
	if ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (c *benchClient) compare(ctx context.Context, wanted []rconn.Transport, reports *printer) error {
	transports, err := c.reachable(ctx, wanted, reports)
	if err != nil {
		return err
	}
	rows, failures := 0, 0
	for _, conns := range c.conns {
		for _, size := range c.sizes {
			for _, transport := range transports {
				row := benchRow{Event: "result", Transport: transport, Size: size, Conns: conns, first: rows == 0}
				rows++
				place := fmt.Sprintf("[%d/%d] %s, %v x %d:", rows, len(c.conns)*len(c.sizes)*len(transports), transport, size, conns)
				if err := c.measure(ctx, &row, place); ctx.Err() != nil {
					return err
				} else if err != nil {
					row.Error = explain(err)
					failures++
				}
				if err := reports.print(row); err != nil {
					return err
				}
			}
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d measurements failed", failures, rows)
	}
	return nil
}

// reachable asks for the largest load, so that a refusal comes before any measuring.
func (c *benchClient) reachable(ctx context.Context, wanted []rconn.Transport, reports *printer) (found []rconn.Transport, _ error) {
	largest := benchRequest{benchMagic, modeEcho, benchLoad{int64(slices.Max(c.sizes)), int64(slices.Max(c.conns)), c.duration}}
	for _, transport := range wanted {
		conn, err := c.open(ctx, transport, largest)
		if err == nil {
			found = append(found, transport)
			_ = conn.Close()
		} else if statusOf(err) == statusUsage || ctx.Err() != nil {
			return nil, err
		} else if err := reports.print(leftOut{"unavailable", transport, explain(err)}); err != nil {
			return nil, err
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no transport reaches `rconn bench -l` at %s; try `rconn doctor %[1]s`", c.address)
	}
	return found, nil
}

func (c *benchClient) open(ctx context.Context, transport rconn.Transport, request benchRequest) (connection, error) {
	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{transport}}, Timeout: c.timeout}
	conn, err := asConnection(dialer.DialContext(ctx, "tcp", c.address))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { netconn.Reset(conn) })()
	_ = conn.SetDeadline(time.Now().Add(c.timeout))
	var limits benchLimits
	if err = send(conn, request); err == nil {
		limits, err = receive[benchLimits](conn)
	}
	if err == nil {
		err = limits.allow(request)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *benchClient) measure(ctx context.Context, row *benchRow, place string) error {
	request := benchRequest{benchMagic, modeEcho, benchLoad{int64(row.Size), int64(row.Conns), c.duration}}
	workers, _, err := c.phase(ctx, row.Transport, request, place)
	if err != nil {
		return err
	}
	var times histogram
	for _, w := range workers {
		times.merge(&w.times)
	}
	row.RoundTrips, row.P50, row.P99, row.P999, row.Max = times.count, times.at(0.5), times.at(0.99), times.at(0.999), times.max

	request.Mode = modeSink
	if workers, row.Duration, err = c.phase(ctx, row.Transport, request, place); err != nil {
		return err
	}
	row.Bytes = messagesOf(workers) * request.Size
	row.BytesPerSecond = float64(row.Bytes) / row.Duration.Seconds()
	return nil
}

// phase opens all connections, and then runs them together. The first failure ends all.
func (c *benchClient) phase(
	ctx context.Context, transport rconn.Transport, request benchRequest, place string,
) (workers []*worker, took time.Duration, _ error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	message := make([]byte, request.Size)
	for range request.Conns {
		conn, err := c.open(ctx, transport, request)
		if err != nil {
			return nil, 0, err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { netconn.Reset(conn) })()
		workers = append(workers, &worker{conn: conn, message: message})
	}

	start := time.Now()
	work, show := (*worker).echo, func(rate float64) string { return fmt.Sprintf("%.0f round trips/s", rate) }
	if request.Mode == modeSink {
		work, show = (*worker).stream, func(rate float64) string { return bytesPerSecond(rate * float64(request.Size)) }
	}
	defer c.progress.show(func() string {
		return place + " " + show(float64(messagesOf(workers))/time.Since(start).Seconds())
	})()

	var over atomic.Bool
	defer time.AfterFunc(request.Duration, func() { over.Store(true) }).Stop()
	var working sync.WaitGroup
	for _, w := range workers {
		_ = w.conn.SetDeadline(start.Add(request.Duration).Add(benchGrace))
		working.Go(func() {
			if err := work(w, &over); err != nil {
				fail(err)
			}
		})
	}
	working.Wait()
	return workers, time.Since(start), context.Cause(ctx)
}

// A worker drives one connection. It sends at least one message.
type worker struct {
	conn     connection
	message  []byte
	messages atomic.Int64
	times    histogram
}

func messagesOf(workers []*worker) (total int64) {
	for _, w := range workers {
		total += w.messages.Load()
	}
	return total
}

func (w *worker) echo(over *atomic.Bool) error {
	buffer := make([]byte, min(len(w.message), int(readBuffer)))
	// One reading of the clock ends a round trip and starts the next.
	start, last := time.Now(), time.Duration(0)
	for more := true; more; more = !over.Load() {
		if _, err := w.conn.Write(w.message); err != nil {
			return err
		}
		if err := skip(w.conn, int64(len(w.message)), buffer); err != nil {
			return err
		}
		now := time.Since(start)
		w.times.add(now - last)
		last = now
		w.messages.Add(1)
	}
	return nil
}

var errMiscounted = errors.New("the server has read another number of bytes than were sent")

func (w *worker) stream(over *atomic.Bool) error {
	for more := true; more; more = !over.Load() {
		if _, err := w.conn.Write(w.message); err != nil {
			return err
		}
		w.messages.Add(1)
	}
	if err := w.conn.CloseWrite(); err != nil {
		return err
	}
	read, err := receive[int64](w.conn)
	if err == nil && read != w.messages.Load()*int64(len(w.message)) {
		return errMiscounted
	}
	return err
}
