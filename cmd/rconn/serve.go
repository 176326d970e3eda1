package main

import (
	"context"
	"net"
	"sync"
	"time"
)

// acceptPause follows a failed Accept, as when descriptors have run out.
const acceptPause = time.Second

// serve handles up to maxConns clients at once, and numbers them from 1. It returns
// when the context and every handler have ended. Reports that cannot be written
// do not stop it.
func serve(ctx context.Context, l net.Listener, maxConns int, reports *printer, handle func(id int, client connection)) {
	var serving sync.WaitGroup
	defer serving.Wait()

	slots := make(chan struct{}, maxConns)
	for id := 1; ; id++ {
		slots <- struct{}{} // the end of the context frees them all
		client := accept(ctx, l, reports)
		if client == nil {
			return
		}
		serving.Go(func() {
			handle(id, client)
			<-slots
		})
	}
}

// accept returns nil when the context has ended.
func accept(ctx context.Context, l net.Listener, reports *printer) connection {
	for {
		client, err := asConnection(l.Accept())
		if err == nil || ctx.Err() != nil {
			return client
		}
		_ = reports.print(acceptFailed{"accept-failed", explain(err)})
		select {
		case <-ctx.Done():
		case <-time.After(acceptPause):
		}
	}
}
