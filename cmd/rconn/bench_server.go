package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// requestWait is how long a silent client keeps its slot.
const requestWait = 10 * time.Second

type benchServer struct {
	maxSize     size
	maxConns    int
	maxDuration time.Duration

	zeros []byte // every echo is sent from here
}

func (s *benchServer) run(ctx context.Context, cmd *cli.Command, config rconn.Config, address string) error {
	if err := checkListenAddress(address); err != nil {
		return err
	}
	reports := newPrinter(cmd, cmd.Root().Writer)
	l, err := listen(ctx, config, address, reports)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := reports.print(newListening(l)); err != nil {
		return err
	}
	s.zeros = make([]byte, s.maxSize)
	slots := max(s.maxConns, s.maxConns+1) // one for modeCPU, unless that overflows
	serve(ctx, l, slots, reports, func(_ int, client connection) {
		defer context.AfterFunc(ctx, func() { netconn.Reset(client) })()
		if err := s.answer(client); err == nil {
			_ = client.Close()
		} else if netconn.Reset(client); ctx.Err() == nil {
			_ = reports.print(clientFailed{"client-failed", peerOf(client), err.Error()})
		}
	})
	return nil
}

// answer returns nil for a request that it has refused: the client knows why.
func (s *benchServer) answer(client connection) error {
	_ = client.SetDeadline(time.Now().Add(requestWait))
	request, err := receive[benchRequest](client)
	if errors.Is(err, io.EOF) { // as from `rconn doctor`
		return nil
	} else if err != nil {
		return err
	}
	limits := benchLimits{benchMagic, benchLoad{int64(s.maxSize), int64(s.maxConns), s.maxDuration}}
	refusal := limits.allow(request)
	if errors.Is(refusal, errNotBench) {
		return refusal
	}
	if err := send(client, limits); err != nil || refusal != nil {
		return err
	}

	_ = client.SetDeadline(time.Now().Add(request.Duration).Add(benchGrace))
	switch request.Mode {
	case modeSink:
		return sink(client, make([]byte, readBuffer))
	case modeCPU:
		return answerEach(client, 1, func() error { return send(client, cpuTime()) })
	default:
		return answerEach(client, request.Size, func() error {
			_, err := client.Write(s.zeros[:request.Size])
			return err
		})
	}
}

// answerEach reads messages of one size until EOF.
func answerEach(client connection, size int64, answer func() error) error {
	buffer := make([]byte, min(size, int64(readBuffer)))
	for {
		if err := skip(client, size, buffer); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := answer(); err != nil {
			return err
		}
	}
}

// sink calls Read itself, since io.Copy would spare some transports a copy.
func sink(client connection, buffer []byte) error {
	for total := int64(0); ; {
		n, err := client.Read(buffer)
		if total += int64(n); errors.Is(err, io.EOF) {
			return send(client, total)
		} else if err != nil {
			return err
		}
	}
}

type clientFailed struct {
	Event  string `json:"event"`
	Client peer   `json:"client"`
	Error  string `json:"error"`
}

func (c clientFailed) lines() []string { return []string{c.Client.String() + ": " + c.Error} }
