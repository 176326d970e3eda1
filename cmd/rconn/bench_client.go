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
	dials             int
	duration, timeout time.Duration

	// usualRows says that the user has chosen neither sizes nor counts.
	usualRows bool
	address   string
	progress  *progress
}

// A benchShape is so many connections, with messages of one size.
type benchShape struct {
	size  size
	conns int
}

// manyConnections are among the usual rows, as far as the server allows.
var manyConnections = []benchShape{{64, 64}, {64, 1000}, {16 * kib, 1000}}

func (c *benchClient) shapes(serverConns int64) (shapes []benchShape) {
	for _, conns := range c.conns {
		for _, size := range c.sizes {
			shapes = append(shapes, benchShape{size, conns})
		}
	}
	for _, shape := range manyConnections {
		if shape.conns = int(min(int64(shape.conns), serverConns)); c.usualRows && !slices.Contains(shapes, shape) {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

func (c *benchClient) run(ctx context.Context, cmd *cli.Command, config rconn.Config, address string) error {
	if err := checkDialAddress(address); err != nil {
		return err
	}
	c.address, c.progress = address, newProgress(cmd.Root().ErrWriter)
	c.usualRows = !cmd.IsSet("sizes") && !cmd.IsSet("conns")
	err := c.compare(ctx, config.Transports, newPrinter(cmd, cmd.Root().Writer))
	if ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (c *benchClient) compare(ctx context.Context, wanted []rconn.Transport, reports *printer) error {
	transports, limits, err := c.reachable(ctx, wanted, reports)
	if err != nil {
		return err
	}
	var rows []measurement
	for _, shape := range c.shapes(limits.Conns) {
		for _, transport := range transports {
			rows = append(rows, &benchRow{Event: "result", Transport: transport, Size: shape.size, Conns: shape.conns, first: len(rows) == 0})
		}
	}
	if c.dials > 0 {
		rows = append(rows, dialRows(transports)...)
	}

	failures := 0
	for i, row := range rows {
		if err := row.measure(ctx, c, fmt.Sprintf("[%d/%d]", i+1, len(rows))); ctx.Err() != nil {
			return err
		} else if err != nil {
			row.fail(err)
			failures++
		}
		if err := reports.print(row); err != nil {
			return err
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d measurements failed", failures, len(rows))
	}
	return nil
}

// A measurement is a row that fills itself in.
type measurement interface {
	report
	measure(ctx context.Context, c *benchClient, place string) error
	fail(error)
}

// reachable asks for the largest load, so that a refusal comes before any measuring.
func (c *benchClient) reachable(
	ctx context.Context, wanted []rconn.Transport, reports *printer,
) (found []rconn.Transport, limits benchLimits, _ error) {
	largest := c.request(modeEcho, slices.Max(c.sizes), slices.Max(c.conns))
	for _, transport := range wanted {
		conn, told, err := c.open(ctx, only(transport), largest)
		if err == nil {
			found, limits = append(found, transport), told
			_ = conn.Close()
		} else if statusOf(err) == statusUsage || ctx.Err() != nil {
			return nil, limits, err
		} else if err := reports.print(leftOut{"unavailable", transport, explain(err)}); err != nil {
			return nil, limits, err
		}
	}
	if len(found) == 0 {
		return nil, limits, fmt.Errorf("no transport reaches `rconn bench -l` at %s; try `rconn doctor %[1]s`", c.address)
	}
	return found, limits, nil
}

func only(transport rconn.Transport) rconn.Config {
	return rconn.Config{Transports: []rconn.Transport{transport}}
}

func (c *benchClient) request(mode benchMode, size size, conns int) benchRequest {
	return benchRequest{benchMagic, mode, benchLoad{int64(size), int64(conns), c.duration}}
}

func (c *benchClient) open(ctx context.Context, config rconn.Config, request benchRequest) (_ connection, limits benchLimits, _ error) {
	dialer := rconn.Dialer{Config: config, Timeout: c.timeout}
	conn, err := asConnection(dialer.DialContext(ctx, "tcp", c.address))
	if err != nil {
		return nil, limits, err
	}
	defer context.AfterFunc(ctx, func() { netconn.Reset(conn) })()
	_ = conn.SetDeadline(time.Now().Add(c.timeout))
	if err = send(conn, request); err == nil {
		limits, err = receive[benchLimits](conn)
	}
	if err == nil {
		err = limits.allow(request)
	}
	if err != nil {
		_ = conn.Close()
		return nil, limits, err
	}
	return conn, limits, nil
}

func (r *benchRow) measure(ctx context.Context, c *benchClient, place string) error {
	place = fmt.Sprintf("%s %s, %v x %d:", place, r.Transport, r.Size, r.Conns)
	echoes, err := c.phase(ctx, r.Transport, c.request(modeEcho, r.Size, r.Conns), place)
	if err != nil {
		return err
	}
	var times histogram
	for _, w := range echoes.workers {
		times.merge(&w.times)
	}
	r.RoundTrips, r.percentiles, r.RoundTripCPU = times.count, percentilesOf(&times), echoes.cpu.per(times.count)

	streams, err := c.phase(ctx, r.Transport, c.request(modeSink, r.Size, r.Conns), place)
	if err != nil {
		return err
	}
	writes := messagesOf(streams.workers)
	r.Bytes, r.Duration, r.WriteCPU = writes*int64(r.Size), streams.took, streams.cpu.per(writes)
	r.BytesPerSecond = float64(r.Bytes) / r.Duration.Seconds()
	return nil
}

// A phaseResult leaves out the opening of the connections.
type phaseResult struct {
	workers []*worker
	took    time.Duration
	cpu     cpuCost
}

// phase opens all connections, and then runs them together.
func (c *benchClient) phase(ctx context.Context, transport rconn.Transport, request benchRequest, place string) (result phaseResult, _ error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	message := make([]byte, request.Size)
	result.workers = make([]*worker, request.Conns)
	defer inParallel(len(result.workers), func(i int) {
		if w := result.workers[i]; w != nil && w.unwatch() {
			_ = w.conn.Close()
		}
	})
	inParallel(len(result.workers), func(i int) {
		if conn, _, err := c.open(ctx, only(transport), request); err != nil {
			fail(err)
		} else {
			result.workers[i] = &worker{conn: conn, message: message, unwatch: context.AfterFunc(ctx, func() { netconn.Reset(conn) })}
		}
	})
	if ctx.Err() == nil {
		result.cpu = c.metered(ctx, transport, func() { result.took = c.drive(result.workers, request, place, fail) })
	}
	return result, context.Cause(ctx)
}

// inParallel lets a thousand connections come and go within benchGrace on a slow
// path, yet makes few enough calls at once for any backlog.
func inParallel(count int, do func(i int)) {
	const atOnce = 32
	var calls sync.WaitGroup
	for first := range min(count, atOnce) {
		calls.Go(func() {
			for i := first; i < count; i += atOnce {
				do(i)
			}
		})
	}
	calls.Wait()
}

// drive runs the workers for the request's duration. The first failure ends all.
func (c *benchClient) drive(workers []*worker, request benchRequest, place string, fail func(error)) (took time.Duration) {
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
	return time.Since(start)
}

// A worker drives one connection. It sends at least one message.
type worker struct {
	conn     connection
	unwatch  func() bool // false if the connection has been reset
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
