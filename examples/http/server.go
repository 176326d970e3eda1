package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/rdmaconn/rdmaconn/listener"
)

// maxBody bounds what a client can make the server hold.
const maxBody = 64 << 20

func runServer(ctx context.Context, out io.Writer, address string) error {
	l, err := listen(out, address)
	if err != nil {
		return err
	}
	if reason := l.(*listener.Listener).Reason(); reason != nil {
		explain(out, reason)
	}
	return serve(ctx, l)
}

func listen(out io.Writer, address string) (net.Listener, error) {
	l, err := listener.Listen("tcp", address) // the one line that was net.Listen
	if err == nil {
		fmt.Fprintf(out, "server:    http://%s\n", l.Addr())
	}
	return l, err
}

func serve(ctx context.Context, l net.Listener) error {
	server := &http.Server{Handler: http.HandlerFunc(echo), ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body) // a client that has gone needs no answer
}
