package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// bootPair runs two guests until the first ends.
func (m machines) bootPair(ctx context.Context, console io.Writer) error {
	var first, second []*os.File
	for _, name := range []string{Interface, PlainInterface} {
		one, other, err := newCable(filepath.Join(m.work, name))
		if err != nil {
			return fmt.Errorf("laying the cable of %s: %w", name, err)
		}
		defer one.Close()
		defer other.Close()
		first, second = append(first, one), append(second, other)
	}

	ctx, switchOff := context.WithCancelCause(ctx)
	var turn sync.Mutex
	var peer sync.WaitGroup
	peer.Go(func() {
		lines := &lineWriter{to: console, turn: &turn, prefix: "peer: "}
		defer lines.flush()
		switchOff(errors.Join(errors.New("the second guest ended before the first"), m.boot(ctx, Second, lines, second)))
	})
	defer peer.Wait()
	defer switchOff(nil)

	lines := &lineWriter{to: console, turn: &turn}
	defer lines.flush()
	return m.boot(ctx, First, lines, first)
}

// newCable returns the two ends of a connected Unix socket. Because it is
// connected already, neither guest has to start before the other.
func newCable(path string) (one, other *os.File, err error) {
	address := &net.UnixAddr{Net: "unix", Name: path}
	l, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	plug := func(conn *net.UnixConn, err error) (*os.File, error) {
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return conn.File()
	}
	if one, err = plug(net.DialUnix(address.Net, nil, address)); err != nil {
		return nil, nil, err
	}
	if other, err = plug(l.AcceptUnix()); err != nil {
		return nil, nil, errors.Join(err, one.Close())
	}
	return one, other, nil
}

// networkCards gives QEMU's arguments for cards on its first extra descriptors.
func networkCards(node Node, count int) (args []string) {
	const firstExtraFile = 3
	guest := 1
	if node == Second {
		guest = 2
	}
	for card := range count {
		args = append(args,
			"-netdev", fmt.Sprintf("socket,id=cable%d,fd=%d", card, firstExtraFile+card),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=cable%d,romfile=,mac=52:54:00:00:%02x:%02x", card, card, guest))
	}
	return args
}

// A lineWriter passes on whole lines, so that two guests can share a console.
type lineWriter struct {
	to      io.Writer
	turn    *sync.Mutex
	prefix  string
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.turn.Lock()
	defer w.turn.Unlock()
	w.partial = append(w.partial, p...)
	for {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		w.partial = rest
		if _, err := fmt.Fprintf(w.to, "%s%s\n", w.prefix, line); err != nil {
			return 0, err
		}
	}
}

func (w *lineWriter) flush() {
	if len(w.partial) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
}
