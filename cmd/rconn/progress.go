package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/rdmaconn/rdmaconn/internal/printable"
)

// A progress is a line that is redrawn in place. It is nil unless there is a terminal.
type progress struct{ terminal io.Writer }

func newProgress(w io.Writer) *progress {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &progress{w}
	}
	return nil
}

// show redraws the line until erase is called.
func (p *progress) show(line func() string) (erase func()) {
	if p == nil {
		return func() {}
	}
	const clearLine = "\r\x1b[K"
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for redraw := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-redraw:
				fmt.Fprint(p.terminal, clearLine, printable.Text(line()))
			case <-stop:
				fmt.Fprint(p.terminal, clearLine)
				return
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}
