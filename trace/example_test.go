package trace_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/rdmaconn/rdmaconn/trace"
)

// This prints what goes wrong on one port, until Ctrl-C.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	tracer, err := trace.Start(trace.Config{Port: 7471})
	if err != nil {
		log.Fatal(err)
	}
	defer tracer.Close()

	for event, err := range tracer.Events(ctx) {
		if err != nil {
			log.Print(err)
		} else if event.Reason != "" {
			fmt.Printf("%q, with %v: %s: %s\n", event.Process, event.Remote, event.Step, event.Reason)
		}
	}
}
